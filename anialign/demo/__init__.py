"""The demo is a small drawn world, with clips, simulated ratings, a true quality and a generator."""
