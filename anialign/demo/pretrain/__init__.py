"""Trains cel-tiny from nothing, on clips from the drawn world."""
