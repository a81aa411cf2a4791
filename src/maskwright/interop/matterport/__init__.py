"""Import of matterport's Mask R-CNN, from Keras's `.h5` files."""
