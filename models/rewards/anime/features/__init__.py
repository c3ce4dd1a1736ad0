"""This package extracts features from a clip, its start image and its prompt."""
