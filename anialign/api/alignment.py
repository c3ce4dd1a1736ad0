"""Training and evaluating from Python, in one process. These are the calls that the pipeline's stages make."""

import shutil
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from anialign.api.generator import File, Generator, as_conditions
from anialign.api.reward import Reward
from anialign.config.settings import Settings
from anialign.errors import UserError
from anialign.io.files import refuse_full, write_text
from anialign.io.formats import read_manifest
from anialign.io.progress import say
from anialign.models.algorithms import ONLINE
from anialign.models.algorithms.base import Algorithm, load_algorithm
from anialign.models.evaluation.contenders import Contenders
from anialign.models.generators.spec import LazyGenerator
from anialign.models.sampling.calibration import choose_shortcuts
from anialign.models.sampling.candidates import sample_candidates, score_groups
from anialign.models.sampling.mining import mine_pairs
from anialign.models.sampling.store import Condition, SampleStore
from anialign.models.training.distributed import Distributed
from anialign.models.training.finetuning import Finetuning
from anialign.reports.destinations import check_report_page
from anialign.reports.evaluation import evaluation_page


def train(
    generator: Generator,
    reward: Reward,
    conditions: Iterable[Condition],
    out: File,
    *,
    validation: Iterable[Condition] = (),
    algorithm: str | Algorithm | type[Algorithm] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Generator:
    """Sample and score candidates, mine pairs, and train an adapter into the new folder `out`. Return it on its model.

    `validation` measures drift and chooses the checkpoint. `settings` has any of params.yaml's `seed`, `generate`,
    `mine` and `finetune`. A generator that has an adapter goes on from it.
    """
    _check_types(generator, reward)
    checked = _checked(settings, "train", ("seed", "generate", "mine", "finetune"))
    training, watched = as_conditions(conditions), as_conditions(validation)[: checked.finetune.validation_prompts]
    algorithm = algorithm or checked.finetune.algorithm
    loaded = load_algorithm(algorithm)
    checked = checked.changed({"finetune": {"algorithm": ONLINE if algorithm == ONLINE else "gapo"}})
    refuse_full(Path(out))
    if not training:
        raise UserError("train: there are no conditions to train on.")
    base = _starting_from_adapter(generator)
    with generator.opened_store(training + watched) as opened:
        store = SampleStore(opened.folder, base)
        shortcuts, _ = choose_shortcuts(store, training, checked, lambda: reward.model)
        candidates = sample_candidates(store, training, watched, checked, shortcuts, lambda: reward.model)
        pairs, dropped = mine_pairs(score_groups(candidates.groups, store.folder, reward.model), checked.mine)
        causes = "".join(f" Dropped {count}: {cause}." for cause, count in dropped.most_common())
        if pairs:
            say(f"{len(pairs)} pairs from {len(training)} groups.{causes}")
        elif algorithm != ONLINE:
            raise UserError(f"train: no group of candidates gave a usable pair.{causes}")
        finetuning = Finetuning(
            base,
            algorithm if isinstance(algorithm, str) else loaded,
            store.folder,
            candidates,
            pairs,
            reward.model,
            shortcuts,
            checked,
        )
        # An algorithm that is given as an object has no name by which a checkpoint could be found again.
        work = store.folder / "checkpoints" / (finetuning.key() if isinstance(algorithm, str) else uuid.uuid4().hex)
        loop = finetuning.training(work, Distributed())
        finetuning.save(loop, loop.run(), Path(out))
        shutil.rmtree(work)
    return generator.with_adapter(out)


def evaluate(
    generator: Generator,
    reward: Reward,
    conditions: Iterable[Condition],
    *,
    html: File | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Compare the generator's adapter with its base model, and return what `evaluation.json` would hold.

    `html` gets the report. `settings` has either of params.yaml's `seed` and `evaluate`.
    """
    _check_types(generator, reward)
    checked, held_out = _checked(settings, "evaluate", ("seed", "evaluate")), as_conditions(conditions)
    if not (generator.adapter and held_out):
        raise UserError("evaluate needs conditions, and a generator with an adapter, such as `train` returns.")
    if html:
        check_report_page(Path(html))
    name = read_manifest(generator.adapter, "adapter")["objective"]
    with generator.opened_store(held_out) as store:
        evaluation = Contenders(store, {name: generator.adapter}, checked).evaluate(held_out, reward.model, name)
        if html:
            # The page may link to clips only if they outlast this call.
            folder = Path(html).parent if generator.store else None
            page = evaluation_page(evaluation.report, evaluation.cases, evaluation.measured, name, folder=folder)
            write_text(Path(html), page)
    return evaluation.report


def _check_types(generator: object, reward: object) -> None:
    if not isinstance(generator, Generator):
        raise UserError(f"The generator is {generator!r}. Make one with anialign.Generator(model).")
    if not isinstance(reward, Reward):
        raise UserError(f"The reward is {reward!r}. Make one with Reward.load(), or with Reward.of({{name: plug-in}}).")


def _checked(settings: Mapping[str, Any] | None, place: str, sections: tuple[str, ...]) -> Settings:
    checked = Settings().changed(settings or {}, place)
    if unused := [name for name in settings or {} if name not in sections]:
        raise UserError(f"{place} does not use the settings under {unused[0]}. It takes {', '.join(sections)}.")
    if checked.generate.prompts or checked.evaluate.prompts:
        raise UserError(f"{place} uses all the conditions that it is given. Give it fewer, and leave `prompts` unset.")
    return checked


def _starting_from_adapter(generator: Generator) -> LazyGenerator:
    base = generator.base
    if not generator.adapter:
        return base
    base.unload()
    return LazyGenerator(
        base.settings.model_copy(update={"start_adapter": str(generator.adapter)}), base.compute, base.device
    )
