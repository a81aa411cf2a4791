"""The verbs. Each module is imported only when its verb is used."""
