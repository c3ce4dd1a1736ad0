"""This package presents results as pages, tables and sentences."""
