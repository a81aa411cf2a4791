"""Estimating a step's memory, and fitting it to a limit."""
