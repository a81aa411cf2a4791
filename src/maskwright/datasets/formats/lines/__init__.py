"""Text formats with a line or a row for each object."""
