"""Listing, recognising and parsing a dataset's files."""
