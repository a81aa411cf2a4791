"""What the app keeps on disk, and the images that it is about."""
