"""What the writers, the report and the readers of `predict`'s results must agree on."""
