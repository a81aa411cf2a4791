"""The labelling app: click, train and correct, in the browser."""
