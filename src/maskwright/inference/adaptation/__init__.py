"""Showing each image to the model at the scale and exposure of training, or warning of it."""
