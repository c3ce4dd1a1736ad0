"""A few clips under fixed noise, spread evenly over the schedule, on which training measures how far it has gone."""

from collections.abc import Callable, Sequence

from anialign.models.algorithms.base import Clip
from anialign.models.generators.model import GeneratorModel
from anialign.models.parallel import in_batches
from anialign.models.training.data import Noised, layout
from anialign.models.training.distributed import Distributed


def probed[Result](
    measure: Callable[[list[Noised]], Result],
    clips: Sequence[Clip],
    count: int,
    model: GeneratorModel,
    distributed: Distributed,
) -> list[Result]:
    """Return the measure of each batch of `count` probes. A process gets the same batches every time."""
    probes = [Noised(clips[number % len(clips)], number, (number + 0.5) / count) for number in range(count)]

    def kind(probe: Noised) -> tuple[object, ...]:
        return layout(probe.clip), probe.position >= model.spans[0][0]

    batches = in_batches(probes, kind, model.batch)
    # Every process has to call the same expert at the same time.
    by_expert = in_batches(batches, lambda batch: kind(batch[0])[1], len(batches))
    return [result for alike in by_expert for result in distributed.map(lambda shard: [*map(measure, shard)], alike)]
