"""The HTML pages, with their charts and galleries."""
