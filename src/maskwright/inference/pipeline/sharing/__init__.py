"""Sharing one `predict` run among processes, which meet only in its results folder."""
