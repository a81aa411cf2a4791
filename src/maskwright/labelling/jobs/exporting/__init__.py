"""Writing predictions, or the labels, into the project's `exports`. This runs in a worker."""
