"""Fine-tuning an adapter on pairs: one step, the loop around it, and the devices that share it."""
