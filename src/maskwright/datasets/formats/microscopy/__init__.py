"""The labels of microscopy's own tools: Cellpose, ImageJ and QuPath."""
