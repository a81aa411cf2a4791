"""The trials at the end of a run, which decide from its images how the model predicts."""
