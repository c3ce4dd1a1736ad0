"""The measures that stand outside the reward."""
