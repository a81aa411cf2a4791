"""The second stage: RoI poolers, and the box and mask heads."""
