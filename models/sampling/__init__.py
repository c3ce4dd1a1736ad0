"""Sampling clips once and keeping them, and choosing the pairs that training learns from."""
