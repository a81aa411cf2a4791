"""The records that readers fill and that checks return."""
