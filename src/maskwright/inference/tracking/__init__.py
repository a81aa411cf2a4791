"""Following objects from frame to frame, and summing up their paths."""
