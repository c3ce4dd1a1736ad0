"""This package serves the page on which people rate clips, pick among candidates, and vote in the blind study."""
