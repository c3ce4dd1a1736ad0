"""Lists a registered model's versions, with what tells them apart."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from anialign.workspace.registry import ALIAS, REWARD_NAME, Registered

LISTED_TAGS = ("verdict", "gate", "ratings", "pair_accuracy", "confirmed_by_people", "by_hand")
REWARD_SETTINGS = ("reward.", "ratings.", "split.")
# They change no adapter.
UNLISTED_SETTINGS = ("compute.", "objectives.")


def version_lines(model: Registered) -> Iterator[str]:
    versions = model.versions()
    runs = [model.client.get_run(version.run_id).data if version.run_id else None for version in versions]
    origins = [
        _origin(model.name, version, run.params if run else {}) for version, run in zip(versions, runs, strict=True)
    ]
    differing = _differing(origins)
    for version, run, origin in zip(versions, runs, origins, strict=True):
        # The tag has the latest evaluation, and the version's own run the first.
        first = run and run.metrics.get("reward_gain.mean")
        gain = version.tags.get("reward_gain") or (first is not None and f"{first:+.3f}")
        notes = [f"gain: {gain}"] * bool(gain) + [
            f"{tag}: {version.tags[tag]}" for tag in LISTED_TAGS if tag in version.tags
        ]
        yield "  ".join([str(version.version), f"{ALIAS * (ALIAS in version.aliases):{len(ALIAS)}}", *notes])
        if settings := [f"{name}={origin[name]}" for name in differing if name in origin]:
            yield f"{'':{len(str(version.version)) + len(ALIAS) + 4}}{'  '.join(settings)}"


def _origin(name: str, version: Any, params: Mapping[str, str]) -> dict[str, str]:
    """Return the settings that a version was made with, and its data and reward."""
    settings = {
        key: "null" if value == "None" else value
        for key, value in sorted(params.items())
        if (key.startswith(REWARD_SETTINGS) if name == REWARD_NAME else not key.startswith(UNLISTED_SETTINGS))
    }
    return settings | {tag: version.tags[tag][:8] for tag in ("data_hash", "reward_version") if tag in version.tags}


def _differing(origins: Sequence[Mapping[str, str]]) -> list[str]:
    """Return the names that have several values. A setting that an earlier release lacked is no difference."""
    names = dict.fromkeys(name for origin in origins for name in origin)

    def found(name: str) -> set[str | None]:
        # A plug-in, on the other hand, is named only where it is used.
        return {origin.get(name) for origin in origins if name in origin or name.endswith(".use")}

    return [name for name in names if len(found(name)) > 1]
