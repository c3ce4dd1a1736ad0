"""Brings a workspace's `dvc.yaml` up to date by a three-way merge, so that the user's own stages and edits stay."""

from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from anialign import workspace
from anialign.errors import UserError
from anialign.io.files import atomic_write
from anialign.io.formats import VERSIONS, refuse_newer

CURRENT = workspace.PACKAGE / "pipeline.yaml"
FORMAT = VERSIONS["workspace"]


def graph_format() -> int:
    """Return the number under the stage `code`. The first release's graph has none."""
    try:
        code = YAML(typ="safe").load(workspace.GRAPH)["stages"].get("code")
    except (YAMLError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{workspace.GRAPH}: it is damaged, or has no stages ({error}).") from error
    # A graph without that stage is the user's own.
    number = code.get("meta", {}).get("format", 1) if code else FORMAT
    refuse_newer(workspace.GRAPH, "workspace", number)
    return number


def upgrade_graph() -> None:
    yaml = YAML()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.preserve_quotes, yaml.width = True, 120
    original = YAML(typ="safe").load(Path(__file__).with_name(f"graph-{graph_format()}.yaml"))
    graph = merged(yaml.load(workspace.GRAPH), original, YAML(typ="safe").load(CURRENT))
    # Whatever the user has made of `meta`, the graph must count as upgraded.
    graph["stages"]["code"].setdefault("meta", {})["format"] = FORMAT
    with atomic_write(workspace.GRAPH) as partial:
        yaml.dump(graph, partial)


def merged(theirs: Any, old: Any, new: Any) -> Any:
    """Return the user's value with the changes from our `old` value to our `new` one. Containers change in place."""
    if all(isinstance(value, MutableMapping) for value in (theirs, old, new)):
        for key in new:
            if key not in old:
                theirs.setdefault(key, new[key])
            elif key in theirs:
                theirs[key] = merged(theirs[key], old[key], new[key])
        for key in (old.keys() - new.keys()) & theirs.keys():
            if not (isinstance(theirs[key], list) and merged(theirs[key], old[key], [])):
                del theirs[key]
        return theirs
    if all(isinstance(value, list) for value in (theirs, old, new)):
        olds, news = ({_name(item): item for item in items} for items in (old, new))
        for place, item in reversed(list(enumerate(theirs))):
            if _name(item) in olds and _name(item) in news:
                theirs[place] = merged(item, olds[_name(item)], news[_name(item)])
            elif _name(item) in olds:
                del theirs[place]
        present = set(map(_name, theirs))
        theirs.extend(item for name, item in news.items() if name not in olds and name not in present)
        return theirs
    return new if theirs == old != new else theirs


def _name(item: Any) -> str:
    """Return what identifies an entry of a list, which in DVC is a name, or a name with options."""
    return str(next(iter(item), "") if isinstance(item, Mapping) else item)
