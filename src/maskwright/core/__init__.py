"""The types that every other package shares. NumPy only: nothing here imports torch."""
