"""This package reads, writes, hashes and caches files, pictures and clips."""
