"""Objects as outlines, for Fiji and QuPath."""
