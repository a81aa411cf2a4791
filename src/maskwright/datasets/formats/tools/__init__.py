"""The native formats of annotation programs."""
