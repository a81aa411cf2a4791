"""The two-stage detectors: Faster R-CNN, R-FCN and Mask R-CNN."""
