"""Scores for whole films and volumes: tracks with their divisions, and bodies."""
