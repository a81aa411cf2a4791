"""Work that takes long: SAM, proposing, training and exporting."""
