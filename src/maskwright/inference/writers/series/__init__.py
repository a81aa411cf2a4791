"""The writers of whole films and volumes: tracks, growth, bodies and the challenge's format."""
