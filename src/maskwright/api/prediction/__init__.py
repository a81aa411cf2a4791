"""`load`, `predict` and `measure`, and what they take and return."""
