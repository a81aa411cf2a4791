"""The R-CNN family: anchors, the RPN, RoI poolers, and the box and mask heads."""
