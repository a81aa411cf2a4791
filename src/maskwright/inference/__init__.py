"""The one predictor behind validation, `eval` and `predict`."""
