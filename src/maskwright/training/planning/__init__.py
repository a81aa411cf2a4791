"""From a dataset's statistics and the user's options to every setting of a run."""
