"""Import of detectron2's Faster and Mask R-CNN."""
