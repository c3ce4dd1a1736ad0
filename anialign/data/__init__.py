"""This package reads, checks and splits the user's tables."""
