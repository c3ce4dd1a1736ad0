"""Samples clips for use: at any strength of an adapter, and the best of several seeds by reward."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from anialign.config.settings import Lora
from anialign.models.rewards.base import Take
from anialign.models.rewards.composite import CompositeReward, total
from anialign.models.sampling.store import Condition, Request, SampleStore


@dataclass(frozen=True)
class Order:
    """One clip that is wanted."""

    condition: Condition
    seed: int
    strength: float
    best_of: int

    @property
    def requests(self) -> list[Request]:
        return [Request(self.condition, self.seed + number) for number in range(self.best_of)]


@dataclass(frozen=True)
class Chosen:
    take: Take
    seed: int
    failed: bool
    """Whether the clip came out as NaN, and so is black."""
    reward: float | None = None


def best_clips(
    store: SampleStore, orders: Sequence[Order], adapter: tuple[Lora, ...], reward: CompositeReward | None
) -> list[Chosen]:
    """Return each order's clip. Clips are scored only where there are several to choose from."""
    # All conditions first, so that the encoders and the transformer are never in memory together.
    store.encode([Request(order.condition, order.seed) for order in orders], "clips")
    tried: dict[Order, list[Chosen]] = {}
    for strength in dict.fromkeys(order.strength for order in orders):
        alike = list(dict.fromkeys(order for order in orders if order.strength == strength))
        scaled = tuple(lora.model_copy(update={"strength": strength}) for lora in adapter) if strength else ()
        samples = iter(store.fetch([request for order in alike for request in order.requests], "clips", scaled))
        for order in alike:
            tried[order] = [
                Chosen(sample.take(order.condition.prompt, store.folder), sample.seed, store.failed(sample))
                for sample in islice(samples, order.best_of)
            ]
    rivals = [clip.take for clips in tried.values() if len(clips) > 1 for clip in clips if not clip.failed]
    rewards = dict(zip(rivals, map(total, reward.score(rivals, "scoring")), strict=True)) if reward and rivals else {}
    best = [max(tried[order], key=lambda clip: rewards.get(clip.take, -1)) for order in orders]
    return [replace(clip, reward=rewards.get(clip.take)) for clip in best]
