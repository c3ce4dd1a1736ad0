"""This package declares the settings, and reads them from files and options."""
