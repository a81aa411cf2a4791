"""The types of labels and predictions: objects, their masks and keypoints, samples and tasks."""
