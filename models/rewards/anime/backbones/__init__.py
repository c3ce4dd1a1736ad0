"""The backbones are the pretrained networks that the reward extracts features with."""
