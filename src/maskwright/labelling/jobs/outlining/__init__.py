"""SAM behind the clicks."""
