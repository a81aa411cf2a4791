"""The training loop, its step, its optimizer and its validation."""
