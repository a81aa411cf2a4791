"""The verbs' options, the tables of names that they choose from, and their checking."""
