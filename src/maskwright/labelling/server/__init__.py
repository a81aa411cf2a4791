"""The web server: who may come in, and what the page may ask."""
