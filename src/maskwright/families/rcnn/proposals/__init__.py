"""The first stage: anchors, their matching to objects, and the RPN."""
