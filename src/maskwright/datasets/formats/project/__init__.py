"""The folder that `maskwright label` keeps: its stored format, and the reader of it."""
