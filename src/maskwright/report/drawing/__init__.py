"""Objects and label maps drawn over their images."""
