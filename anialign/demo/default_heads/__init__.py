"""This package trains the reward's default heads, on spoiled copies of animation that is free to use."""
