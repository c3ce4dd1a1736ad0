"""The stages of `dvc.yaml`, and which of them are out of date."""

import difflib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import networkx
from dvc.dependency import ParamsDependency
from dvc.exceptions import DvcException
from dvc.repo import Repo

from anialign.errors import UserError

# DVC prints advice on git to standard output, which is for results.
logging.getLogger("dvc").setLevel(logging.WARNING)

NOT_RUN = "it has not run yet"


@dataclass(frozen=True)
class Stage:
    name: str
    pool: str
    needs: frozenset[str]

    @property
    def part(self) -> str:
        """`finetune@gapo` belongs to the part `finetune`."""
        return self.name.partition("@")[0]


@contextmanager
def repository(config: dict[str, Any] | None = None) -> Iterator[Repo]:
    try:
        with Repo(config=config) as repo:
            yield repo
    except DvcException as error:
        raise UserError(f"DVC: {error}") from error


def stages_up_to(target: str | None = None) -> list[Stage]:
    """Return the target (a stage or a part) and all that it needs, in running order. None means every stage."""
    with repository() as repo:
        stages = _in_order(repo)
    if target is None:
        return stages
    wanted = {name for stage in stages if target in (stage.name, stage.part) for name in (stage.name, *stage.needs)}
    if not wanted:
        parts = list(dict.fromkeys(stage.part for stage in stages))
        hint = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(target, parts, 1))
        raise UserError(f"There is no stage {target}.{hint} The stages are {', '.join(parts)}.")
    return [stage for stage in stages if stage.name in wanted]


def out_of_date(stages: list[Stage]) -> dict[str, str]:
    """Return the stages that will or may run, each with its reason."""
    wanted = {stage.name for stage in stages}
    status: dict[str, list[object]] = {}
    # `Repo.status` would parse dvc.lock again for each stage that it is given.
    with repository() as repo, repo.lock:
        for declared in repo.index.stages:
            if declared.addressing in wanted:
                status |= declared.status()
                if declared.addressing in status and not all(out.hash_info for out in declared.outs):
                    status[declared.addressing] = [NOT_RUN]
    # `prepare_run` has just done the work of `code`, so only a result that differs from dvc.lock counts.
    if status.get("code") == ["always changed"]:
        del status["code"]
    reasons = {}
    for stage in stages:
        if stage.name in status:
            reasons[stage.name] = _reason(status[stage.name])
        elif earlier := [name for name in reasons if name in stage.needs]:
            reasons[stage.name] = f"if {earlier[-1]} gives a new result"
    return reasons


def changed_at_a_glance() -> dict[str, str]:
    """Return the stages whose own inputs have changed, or whose outputs are gone, each with its reason.

    An output counts as what its stage wrote, since it may hold 100,000 files. This takes no lock.
    """
    with repository() as repo:
        declared = {stage.name: stage for stage in repo.index.stages if stage.cmd}
        written = {out.fs_path: out.hash_info for stage in declared.values() for out in stage.outs}
        reasons = {}
        for name in (stage.name for stage in _in_order(repo) if not declared[stage.name].always_changed):
            changes: dict[str, object] = {str(out): "deleted" for out in declared[name].outs if not out.exists}
            for dep in declared[name].deps:
                if isinstance(dep, ParamsDependency) or dep.fs_path not in written:
                    changes |= dep.status()
                elif dep.hash_info != written[dep.fs_path]:
                    changes[str(dep)] = "modified"
            if not all(out.hash_info for out in declared[name].outs):
                reasons[name] = NOT_RUN
            elif changes:
                reasons[name] = _reason([{"changed": changes}])
    return reasons


def _in_order(repo: Repo) -> list[Stage]:
    written = [stage for stage in repo.index.stages if stage.cmd]
    # DVC's edges point from a stage to what it needs.
    graph = repo.index.graph.subgraph(written)
    return [
        Stage(
            stage.name,
            (stage.meta or {}).get("pool", "cpu"),
            frozenset(needed.name for needed in networkx.descendants(graph, stage)),
        )
        for stage in networkx.lexicographical_topological_sort(graph.reverse(), key=written.index)
    ]


def _reason(changes: list[object]) -> str:
    names = []
    for change in changes:
        if isinstance(change, dict):
            for path, state in (entry for group in change.values() for entry in group.items()):
                names += [f"{key} in {path}" for key in state] if isinstance(state, dict) else [f"{path} ({state})"]
        else:
            names.append(str(change))
    return ", ".join(names)
