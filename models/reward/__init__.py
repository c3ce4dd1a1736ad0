"""AnimeReward: six scores for a clip, each a training-free measure plus a head learned from ratings."""
