"""Splits by source: rows that share a group, an episode, a start image or a clip's content stay on one side."""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy.cluster.hierarchy import DisjointSet

from anialign.errors import UserError
from anialign.files import derived_seed

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Row:
    place: str
    group: str = ""
    image: str = ""
    prompt: str = ""
    clips: tuple[str, ...] = ()
    split: str = ""
    episode: str = ""

    def ties(self) -> list[tuple[int, str]]:
        """What ties this row to others, the most lasting first."""
        # One prompt over many start images is many sources; without an image, it is one.
        prompt = "" if self.image else self.prompt
        # A group is a label that a later table may add, so it names a source only where nothing else does.
        ties = [(0, self.image), (1, prompt), (2, self.group), *((3, clip) for clip in self.clips), (4, self.episode)]
        return [(rank, name) for rank, name in ties if name]


def assign_splits(tables: Sequence[Sequence[Row]], test: float, validation: float) -> list[list[tuple[str, str]]]:
    """Each row's source and split. A split follows from its source's name, so new rows do not move old ones."""
    linked = DisjointSet(tie for table in tables for row in table for tie in row.ties())
    for first, *others in {tuple(row.ties()) for table in tables for row in table}:
        for tie in others:
            linked.merge(first, tie)
    names = {linked[min(subset)]: "{}:{}".format(*min(subset)) for subset in linked.subsets()}
    sources = [[names[linked[row.ties()[0]]] for row in table] for table in tables]

    splits = _stated_splits(tables, sources)
    stated = set(splits)
    position = {source: derived_seed("split", source) / 2**32 for source in names.values()}
    for source in position.keys() - splits.keys():
        at = position[source]
        splits[source] = "test" if at < test else "validation" if at < test + validation else "train"
    settled: set[str] = set()
    for table_sources in reversed(sources):
        _fill_empty_splits(sorted(set(table_sources), key=position.__getitem__), splits, settled, stated)
        settled |= set(table_sources)
    return [[(source, splits[source]) for source in table_sources] for table_sources in sources]


def _stated_splits(tables: Sequence[Sequence[Row]], sources: Sequence[Sequence[str]]) -> dict[str, str]:
    stated: dict[str, Row] = {}
    clashes = []
    for table, table_sources in zip(tables, sources, strict=True):
        for row, source in zip(table, table_sources, strict=True):
            if row.split and (first := stated.setdefault(source, row)).split != row.split:
                clashes.append(
                    f"{row.place}: split is {row.split}, but it shares a source with {first.place}, which is "
                    f"{first.split}. Give both one split."
                )
    if clashes:
        raise UserError("\n".join(clashes))
    return {source: row.split for source, row in stated.items()}


def _fill_empty_splits(sources: list[str], splits: dict[str, str], settled: set[str], stated: set[str]) -> None:
    """A split that chance or the user left empty takes one source from the fullest other.

    A stated split holds, except that training lends to validation: without it, nothing would watch for drift.
    """
    for wanted in ("train", "test", "validation"):
        members = {split: [source for source in sources if splits[source] == split] for split in SPLITS}
        less_needed = {"train": ("validation", "test"), "test": ("validation",), "validation": ()}[wanted]
        for donor in sorted(SPLITS, key=lambda split: -len(members[split])):
            fixed = settled if (donor, wanted) == ("train", "validation") else settled | stated
            movable = [source for source in members[donor] if source not in fixed]
            if not members[wanted] and movable and (len(members[donor]) > 1 or donor in less_needed):
                splits[movable[0]] = wanted
                break
