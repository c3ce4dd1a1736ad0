"""The dimensions are the six things that a clip is rated and scored on."""

DIMENSIONS = ("smoothness", "motion", "appeal", "text_consistency", "image_consistency", "character_consistency")
OVERALL = "overall"
"""This is one mark for a whole clip. People give it, and it is no dimension of the reward."""
JUDGED = (*DIMENSIONS, OVERALL)
"""These are the columns that hold a rating or a vote."""
TASTE = "taste"
"""This is the score that overall answers teach, beyond the six dimensions."""
MOST_PROMPT_LETTERS = 20_000
