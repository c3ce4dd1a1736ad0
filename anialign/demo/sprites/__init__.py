"""A harder test than the drawn world: a small Wan that has learned from animators' sprites, and from nothing faulty."""
