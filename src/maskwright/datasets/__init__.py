"""Reading, checking and writing datasets. Readers parse; one shared pass checks and repairs."""

from maskwright.datasets.reading import Dataset, read_checked
from maskwright.datasets.records.slide_windows import in_windows

__all__ = ["Dataset", "in_windows", "read_checked"]
