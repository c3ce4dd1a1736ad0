"""Image-to-video generators: their presets, a module per family, and the store of what they sampled."""
