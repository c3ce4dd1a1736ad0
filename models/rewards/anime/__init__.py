"""AnimeReward gives a clip six scores, each a training-free measure plus a head learned from ratings."""
