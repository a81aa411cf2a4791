"""The sections of measurements.html for films, volumes and groups."""
