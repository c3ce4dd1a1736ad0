"""Train the default heads: python -m anialign.demo.default_heads DUELYST SPRITES"""

import tempfile
from pathlib import Path

import typer

from anialign.demo.default_heads.staging import stage_clips
from anialign.demo.default_heads.training import as_module, observe_families, train_default_heads
from anialign.io.files import write_text
from anialign.models.rewards.anime.heads import default_weights


def main(duelyst: Path, sprites: Path, clips: int = 54, out: Path = Path(default_weights.__file__)) -> None:
    with tempfile.TemporaryDirectory() as folder:
        families = observe_families(stage_clips(duelyst, sprites, Path(folder), clips))
    write_text(out, as_module(train_default_heads(families)))
    print(f"{out}: trained on {sum(len(family) - 1 for family in families)} copies of {clips} clips.")


if __name__ == "__main__":
    typer.run(main)
