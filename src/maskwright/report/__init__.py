"""Overlay pictures and HTML reports."""
