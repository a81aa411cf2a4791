"""The plan: a pure function from the data's statistics, the hardware and the user's options to
every setting of a run."""
