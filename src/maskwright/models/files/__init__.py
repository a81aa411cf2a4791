"""Files of tensors: ours, with their checksums and migrations, and those of other programs."""
