"""Heads map features to ratings. This package fits them, and measures how good they are."""
