"""A small drawn world: its clips, its simulated ratings, its true quality and its generator."""
