"""Import of torchvision's detectors."""
