"""Measuring a training set, for the plan."""
