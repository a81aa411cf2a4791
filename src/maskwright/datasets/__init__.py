"""Reading, checking and writing datasets. Readers parse; one shared pass checks and repairs."""

from maskwright.datasets.reading import Dataset, read_checked
from maskwright.datasets.records.slide_windows import in_windows
from maskwright.datasets.splitting.hold_out import hold_out

__all__ = ["Dataset", "hold_out", "in_windows", "read_checked"]
