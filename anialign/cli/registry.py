"""Commands that work on registered versions."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from anialign.errors import UserError
from anialign.io.files import atomic_write, refuse_full, write_text
from anialign.io.progress import say
from anialign.workspace.registry import ALIAS, GENERATOR_NAME, REWARD_NAME, Registered, is_uri, registered_folder
from anialign.workspace.versions import version_lines

CHAMPION = f"models:/{GENERATOR_NAME}@{ALIAS}"


class Form(StrEnum):
    DIFFUSERS = "diffusers"
    COMFYUI = "comfyui"
    MERGED = "merged"
    MERGED_BF16 = "merged-bf16"


def export(
    folder: Annotated[Path, Argument(metavar="DIR")],
    form: Annotated[Form, Option("--format", help="The `merged` ones write a whole pipeline.")] = Form.DIFFUSERS,
    adapter: Annotated[str, Option(metavar="DIR|URI", help="Such as artifacts/adapters/gapo.")] = CHAMPION,
) -> None:
    """Write the champion adapter for diffusers or ComfyUI, or merged into its base."""
    refuse_full(folder)
    try:
        trained = registered_folder(adapter, "adapter") if is_uri(adapter) else Path(adapter)
    except UserError as error:
        hint = " To export an adapter that was not promoted: --adapter artifacts/adapters/NAME."
        raise UserError(f"{str(error).rstrip('.')}.{hint if adapter == CHAMPION else ''}") from error

    from anialign.io.formats import read_manifest
    from anialign.models.generators.lora.export import export as write
    from anialign.models.generators.lora.export import kept_by_rounding
    from anialign.models.generators.spec import LazyGenerator
    from anialign.reports.card import model_card, rounding_advice

    generator = LazyGenerator.behind(trained)
    with atomic_write(folder.resolve()) as partial:
        files, kept = write(generator, trained, form, partial), kept_by_rounding(generator, trained, form)
        write_text(partial / "README.md", model_card(generator, read_manifest(trained, "adapter"), form, files, kept))
    say(rounding_advice(form, kept))
    print(folder)


def promote(
    version: Annotated[int | None, Argument(metavar="[VERSION]", min=1)] = None,
    rollback: Annotated[bool, Option("--rollback", help="Go back to the champion before the present one.")] = False,
    reward: Annotated[bool, Option("--reward", help=f"Of {REWARD_NAME}, and not of {GENERATOR_NAME}.")] = False,
) -> None:
    """Make a version the champion by hand, or roll back. With neither, list the versions and how they differ."""
    if version and rollback:
        raise UserError("Name a version or --rollback, not both.")
    model = Registered(REWARD_NAME if reward else GENERATOR_NAME)
    if version:
        model.approve(str(version))
    elif rollback:
        before = model.champion()
        model.roll_back()
        undo = f"`anialign promote {'--reward ' if reward else ''}{before.version}` undoes this."
        if champion := model.champion():
            say(f"Version {before.version} is rolled back, and version {champion.version} is the {ALIAS} again. {undo}")
        else:
            say(
                f"Version {before.version} is rolled back. There is no earlier {ALIAS}, so {model.name} now has no "
                f"{ALIAS}, and models:/{model.name}@{ALIAS} does not load. {undo}"
            )
    for line in version_lines(model):
        print(line)


def restore(
    version: Annotated[int, Argument(metavar="VERSION", min=1)], folder: Annotated[Path, Argument(metavar="DIR")]
) -> None:
    """Rebuild in DIR the workspace that made a version of the generator."""
    from anialign.flows.restoring import restore_workspace

    refuse_full(folder)
    restore_workspace(Registered(GENERATOR_NAME), str(version), folder)
    print(folder)


COMMANDS = (export, promote, restore)
