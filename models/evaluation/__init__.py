"""Judging generators by their clips: measures outside the reward, comparisons, and the promotion gate."""
