"""Devices and memory of the machine at hand."""
