"""From a dataset to a trained model: the plan, batches, the loop and checkpoints."""
