"""LoRAs: loading frozen ones, training one, and exporting it."""
