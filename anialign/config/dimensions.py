"""The dimensions are the six things that a clip is rated and scored on."""

DIMENSIONS = ("smoothness", "motion", "appeal", "text_consistency", "image_consistency", "character_consistency")
MOST_PROMPT_LETTERS = 20_000
