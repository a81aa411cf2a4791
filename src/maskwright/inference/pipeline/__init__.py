"""One run of `predict`: from its inputs, through the model and the measurements, to the writers."""
