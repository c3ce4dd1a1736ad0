"""Rows are split by source: those that share a group, an episode, a key frame or a clip stay in one split."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from anialign.data.spelling import composed
from anialign.errors import UserError
from anialign.io.files import derived_seed, digest
from anialign.io.progress import say

SPLITS = ("train", "validation", "test")


class Placement(NamedTuple):
    split: str
    stated: str | None
    """This is what the `split` column said at the time, or None where that was not recorded."""


Placements = Mapping[str, Placement]
"""These say where rows have been, under the keys that `Row.identities` gives."""


@dataclass(frozen=True)
class Row:
    place: str = field(compare=False)
    group: str = ""
    image: str = ""
    prompt: str = ""
    clips: tuple[str, ...] = ()
    split: str = ""
    episode: str = ""
    paths: tuple[str, ...] = ()
    last_image: str = ""
    editable: bool = True
    """Whether the user can set the row's split. An answer from the rating page has no `split` cell."""
    emptied: bool = False
    """Whether its table has a `split` column with nothing in it."""

    def ties(self) -> list[tuple[int, str]]:
        """Return what ties this row to others, the most lasting first."""
        # One prompt over many start images is many sources; without an image, it is one.
        prompt = "" if self.image or self.last_image else self.prompt
        # The two have one rank, since a shot may end on the picture that the next starts from.
        key_frames = (0, self.image), (0, self.last_image)
        # A group is a label that a later table may add, so it names a source only where nothing else does.
        ties = [*key_frames, (1, prompt), (2, self.group), *((3, clip) for clip in self.clips), (4, self.episode)]
        return [(rank, name) for rank, name in ties if name]

    def contents(self) -> list[str]:
        """Return the digests of the row's files, or that of its prompt if it has no files."""
        files = [content for content in (self.image, self.last_image, *self.clips) if content]
        return files or [digest(composed(self.prompt))] * bool(self.prompt)

    def wording(self) -> str:
        return digest(self.paths, self.prompt, self.group, self.episode)

    def identities(self) -> list[str]:
        """Return what the row is known by later: its files' contents, and its wording in case they are retouched."""
        return [*self.contents(), self.wording()]

    def placements(self, earlier: Placements) -> list[Placement]:
        known = [earlier[content] for content in self.contents() if content in earlier]
        return known or ([earlier[key]] if earlier and (key := self.wording()) in earlier else [])


def assign_splits(
    tables: Sequence[Sequence[Row]], test: float, validation: float, earlier: Placements | None = None
) -> list[list[tuple[str, str]]]:
    """Return each row's source and split.

    A source stays where its rows have been, or is where they say. Any other's split follows from a hash of its name.
    """
    earlier = earlier or {}
    source_of = _sources(dict.fromkeys(row for table in tables for row in table), earlier)
    splits, stated, settled = _fixed_splits(source_of, earlier)
    position = {source: derived_seed("split", source) / 2**32 for source in set(source_of.values())}
    for source in position.keys() - splits.keys():
        at = position[source]
        splits[source] = "test" if at < test else "validation" if at < test + validation else "train"
    sources = [[source_of[row] for row in table] for table in tables]
    for table_sources in reversed(sources):
        _fill_empty_splits(sorted(set(table_sources), key=position.__getitem__), splits, settled, stated)
        settled |= set(table_sources)
    return [[(source, splits[source]) for source in table_sources] for table_sources in sources]


def _sources(rows: Iterable[Row], earlier: Placements) -> dict[Row, str]:
    ties = {row: row.ties() for row in rows}
    linked = DisjointSet(tie for row_ties in ties.values() for tie in row_ties)
    for first, *others in ties.values():
        for tie in others:
            linked.merge(first, tie)
    spellings: dict[tuple[int, str], list[tuple[int, str]]] = {}
    for rank, name in sorted(linked):
        spellings.setdefault((rank, composed(name)), []).append((rank, name))
    if lookalikes := [(first, other) for first, *others in spellings.values() for other in others]:
        _link_lookalikes(lookalikes, linked, ties, earlier)
    names = {linked[min(subset)]: "{}:{}".format(*min(subset)) for subset in linked.subsets()}
    return {row: names[linked[row_ties[0]]] for row, row_ties in ties.items()}


def _link_lookalikes(
    pairs: Sequence[tuple[tuple[int, str], tuple[int, str]]],
    linked: DisjointSet,
    ties: Mapping[Row, Sequence[tuple[int, str]]],
    earlier: Placements,
) -> None:
    """Make one source of labels that differ only by normal form, unless that would move a row."""
    fixed: dict[tuple[int, str], set[str]] = {}
    for row, row_ties in ties.items():
        splits = [row.split] if row.split else [placement.split for placement in row.placements(earlier)]
        fixed.setdefault(linked[row_ties[0]], set()).update(splits)
    for one, other in pairs:
        if len(both := fixed[linked[one]] | fixed[linked[other]]) <= 1:
            linked.merge(one, other)
            fixed[linked[one]] = both
        elif not linked.connected(one, other):
            say(
                f"{one[1]} is spelt in two Unicode forms, whose rows lie in {' and '.join(sorted(both))}, and stay "
                "there. To bring them together, write one split in the `split` column of them all."
            )


def _fixed_splits(source_of: Mapping[Row, str], earlier: Placements) -> tuple[dict[str, str], set[str], set[str]]:
    """Return the splits that are not left to chance; the sources that state theirs; and those that keep theirs."""
    members: dict[str, list[Row]] = {}
    for row, source in source_of.items():
        members.setdefault(source, []).append(row)
    splits, stated, settled, clashes = {}, set(), set(), []
    for source, rows in members.items():
        stating = [row for row in rows if row.split]
        before = [(row, placement) for row in rows for placement in row.placements(earlier)]
        if stating:
            first = stating[0]
            clashes += [
                f"{row.place}: split is {row.split}, but it shares a source with {first.place}, which is "
                f"{first.split}. Give both one split."
                for row in stating
                if row.split != first.split
            ]
            lent = first.split == "train" and any(
                was.split == "validation" and was.stated in ("train", None) for _, was in before
            )
            splits[source] = "validation" if lent else first.split
            stated.add(source)
            settled.update([source] * lent)
            # A row is moved on purpose by its own cell. Answers go with the rows that they are about.
            before = [(row, was) for row, was in before if row.editable and row.split in ("", *was)]
        elif any(row.emptied and was.stated for row, was in before):
            before = []
        if before:
            split = splits.setdefault(source, before[0][1].split)
            settled.add(source)
            if moved := next(((row, was.split) for row, was in before if was.split != split), None):
                clashes.append(_would_move(*moved, split, stating[0] if stating else before[0][0], rows, earlier))
    if clashes:
        raise UserError("\n".join(clashes))
    return splits, stated, settled


def _would_move(row: Row, old: str, new: str, other: Row, rows: Sequence[Row], earlier: Placements) -> str:
    fresh = [member.place for member in rows if member.wording() not in earlier and member.editable]
    cause = f"; see {', '.join(fresh[:5])}" if 0 < len(fresh) < len(rows) else ""
    return (
        f"{row.place}: it has been in {old}, but it now shares a source with {other.place}, which is {new}{cause}. "
        "Take back the group, episode or row that joins them. Or, to move a source, write its split in the `split` "
        "column of each of its rows."
    )


def _fill_empty_splits(sources: list[str], splits: dict[str, str], settled: set[str], stated: set[str]) -> None:
    """Give each empty split one source from the fullest other split.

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
