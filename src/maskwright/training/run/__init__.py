"""A run's folder, and starting, resuming or fine-tuning it."""
