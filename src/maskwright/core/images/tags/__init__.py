"""What the tags of a TIFF say: the layout of its pages, and its scale, channels and times."""
