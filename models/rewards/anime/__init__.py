"""AnimeReward gives a clip six scores, each from a default head or from one learned from ratings."""
