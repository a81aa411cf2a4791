"""The images and videos to predict on."""
