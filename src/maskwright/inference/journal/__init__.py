"""The journal in `--out`: the costly results of a run so far, for `--resume` and `--devices`."""
