"""Rewards: the interface, the built-in one, plug-ins, and their weighted mean."""

REWARDS = {
    "anime": "anialign.models.rewards.anime.model:Unrated",
    "judge": "anialign.models.rewards.judge:Judge",
    "remote": "anialign.models.rewards.remote:Remote",
}
