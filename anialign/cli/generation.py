"""The command that makes clips for use."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from anialign import workspace
from anialign.errors import UserError
from anialign.io.progress import say
from anialign.workspace.registry import GENERATOR_NAME, REWARD_NAME, Registered, is_uri, registered_folder

if TYPE_CHECKING:
    from anialign.api.generator import Generator
    from anialign.api.reward import Reward
    from anialign.config.settings import Settings

Changes = Mapping[str, Any]
USED_SETTINGS = (
    *("generator.", "evaluate.render.", "reward.", "tables."),
    *("compute.offload", "compute.compile", "compute.cpu"),
)


def generate(
    out: Annotated[Path, Option(metavar="FILE|DIR", help="The clip, or a folder for a table's clips.")],
    source: Annotated[
        Path | None,
        Argument(metavar="[IMAGE|TABLE]", help="The start image, or a table of prompts. Neither: text-to-video."),
    ] = None,
    prompt: Annotated[str | None, Option(metavar="TEXT", help="What happens in the clip.")] = None,
    last_image: Annotated[Path | None, Option(metavar="FILE", help="The picture that the clip ends on.")] = None,
    seed: Annotated[int, Option(metavar="N")] = 0,
    strength: Annotated[float, Option(metavar="S", help="Scales the adapter. 0 gives its base model.")] = 1,
    best_of: Annotated[
        int, Option(metavar="N", min=1, help="Try N seeds from --seed on, and keep the clip with the highest reward.")
    ] = 1,
    version: Annotated[int | None, Option(metavar="N", min=1, help="A registered version, not the champion.")] = None,
    adapter: Annotated[str | None, Option(metavar="DIR|URI", help="An adapter, not the champion.")] = None,
    base: Annotated[bool, Option("--base", help="The model of the settings, with no adapter.")] = False,
    reward: Annotated[
        str | None, Option(metavar="DIR|URI", help="What --best-of chooses by, if not the workspace's reward.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that are there already.")] = False,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="For this command only: generator.steps=20, say.")
    ] = None,
) -> None:
    """Make a clip, or one for each row of a table: with the champion in a workspace, else with the settings' model."""
    if sum(map(bool, (version, adapter, base))) > 1:
        raise UserError("--version, --adapter and --base each name a model. Give one of them.")

    from anialign.api.shot_list import CLIP_LIST, Shot, read_shots, write_clip_list
    from anialign.config.params import parse_assignments
    from anialign.data.readers import SUFFIXES
    from anialign.io.images import read_image
    from anialign.models.sampling.best_of import Order
    from anialign.models.sampling.store import Condition

    changes = parse_assignments(assignments or [])
    settings = _settings(changes)
    table = source if source and source.suffix.lower() in SUFFIXES else None
    usual = Order(Condition(prompt or "", None if table else source, last_image), seed, strength, best_of)
    if not table and prompt is None:
        raise UserError("Say what happens in the clip with --prompt TEXT, or name a table of prompts.")
    for image in filter(None, (usual.condition.image, last_image)):
        read_image(image)
    if table and (out.is_file() or out.suffix.lower() == ".mp4"):
        raise UserError(f"{out}: a table makes several clips, so --out must name a folder.")
    # What is sampled outlasts an interruption, so that the same command goes on from there.
    own_store = out / ".samples" if table else out.parent / f".{out.name}.samples"
    store = workspace.SAMPLES if workspace.is_workspace() else own_store
    uses_champion = not (base or "model" in changes.get("generator", {}))
    generator = _generator(*_adapter(version, adapter, uses_champion), settings, changes, store)
    shots = read_shots(table, usual, out, generator.base, settings.tables) if table else [Shot(usual, out)]
    files, orders = [shot.file for shot in shots], [shot.order for shot in shots]
    if table and (out / CLIP_LIST).resolve() == table.resolve():
        raise UserError(f"{table}: the list of the new clips would replace it. Name another folder with --out.")
    for file in () if overwrite else [*files, *[out / CLIP_LIST] * bool(table)]:
        # An empty file holds nothing to lose, and is what `mktemp` makes.
        if file.is_file() and file.stat().st_size:
            raise UserError(f"{file} is there already. Name another place, or replace it with --overwrite.")
    chooses = any(order.best_of > 1 for order in orders)
    if not chooses and (reward or "reward" in changes):
        raise UserError("A reward only chooses among several seeds. Add --best-of N.")
    saved = generator.save(
        [order.condition for order in orders],
        files,
        [order.seed for order in orders],
        strength=[order.strength for order in orders],
        best_of=[order.best_of for order in orders],
        reward=_reward(reward, settings, "reward" in changes) if chooses else None,
    )
    if table:
        write_clip_list(out, shots, saved)
    if store == own_store:
        shutil.rmtree(store)
    for order, clip in zip(orders, saved.itertuples(), strict=True):
        if order.best_of > 1:
            say(f"{clip.clip}: seed {clip.seed} is the best of {order.best_of}, with a reward of {clip.reward:.3f}.")
        print(clip.clip)


def _settings(changes: Changes) -> Settings:
    """Return the workspace's settings, or the defaults, with the changes. Refuse a change that would do nothing."""
    from anialign.config.params import read_settings
    from anialign.config.settings import Sampling, Settings, flatten

    usual = read_settings(workspace.PARAMS) if workspace.is_workspace() else Settings()
    settings = usual.changed(changes)
    for name, _ in flatten(changes):
        if not name.startswith(USED_SETTINGS) or name == "generator.start_adapter":
            raise UserError(
                f"--set {name}: `anialign generate` does not use it. `anialign generate --help` has its options."
            )
    # `evaluate.render` outranks `generator`, but not what is set for this very command.
    outranked = changes.get("generator", {}).keys() & Sampling.model_fields.keys() - {"loras"}
    return settings.changed({"evaluate": {"render": dict.fromkeys(outranked)}}).changed(changes)


def _adapter(version: int | None, given: str | None, uses_champion: bool) -> tuple[Path | None, str]:
    """Return the adapter's folder, if there is one to use, and what to call it."""
    if version:
        given = f"models:/{GENERATOR_NAME}/{Registered(GENERATOR_NAME).version(str(version)).version}"
    elif uses_champion and not given:
        given = _champion(GENERATOR_NAME)
    if not given:
        return None, "no adapter" + ", since there is no champion yet" * (uses_champion and workspace.is_workspace())
    return registered_folder(given, "adapter") if is_uri(given) else Path(given), given


def _generator(adapter: Path | None, name: str, settings: Settings, changes: Changes, store: Path) -> Generator:
    from anialign.api.generator import OTHER_SETTINGS, Generator

    values = settings.model_dump()
    others = {key: values[section][key] for section, keys in OTHER_SETTINGS.items() for key in keys}
    if adapter:
        generator = Generator.from_adapter(adapter, store=store, **changes.get("generator", {}), **others)
    else:
        generator = Generator(store=store, **values["generator"], **others)
    say(f"The model is {generator.base.settings.model}, with {name}.")
    return generator


def _reward(given: str | None, settings: Settings, is_set: bool) -> Reward:
    """Return the given reward, or else the champion, the workspace's latest, or one that no ratings have trained."""
    from anialign.api.reward import Reward
    from anialign.models.rewards.composite import CompositeReward
    from anialign.tasks.code import reward_settings

    if given and is_set:
        raise UserError("--set cannot change a trained reward. Leave out --set reward… or --reward.")
    if not (given or is_set) and workspace.is_workspace():
        given = _champion(REWARD_NAME) or (str(workspace.REWARD) if workspace.REWARD.exists() else None)
    say(f"The reward is {given or 'the default one, which no ratings have trained'}.")
    return Reward.load(given) if given else Reward(CompositeReward.untrained(reward_settings(settings)))


def _champion(name: str) -> str | None:
    """Return the URI of the workspace's champion, if this is a workspace and it has one."""
    has_registry = "MLFLOW_TRACKING_URI" in os.environ or Path("mlflow.db").exists()
    champion = Registered(name).champion() if workspace.is_workspace() and has_registry else None
    return champion and f"models:/{name}/{champion.version}"


COMMANDS = (generate,)
