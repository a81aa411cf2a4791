"""A module a format. Each has `find` and `read`, and some have a writer."""
