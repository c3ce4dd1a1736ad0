"""Calls a user's reward, and makes sure that its failure is never taken for a low score."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import cached_property, partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from anialign import plugins
from anialign.config.plugin_options import BUILT_IN_OPTIONS, TRANSPORT, checked_options
from anialign.errors import PluginError, RewardUnavailable, UserError, shortage
from anialign.io.cache import cached, folder_digest, is_cached
from anialign.io.files import digest
from anialign.io.video import READER_DIGEST, clip_digest
from anialign.models.devices import Device, resolve_device
from anialign.models.hub import CHAT_SUFFIXES
from anialign.models.rewards import REWARDS
from anialign.models.rewards.base import Judgement, RewardModel, Sample, Take

RewardFunction = Callable[..., Any]
"""A function from a list of samples to a list of scores, or a class whose instances are such functions.

It is handed its device if it has a parameter `device`, and its options if it has a parameter `options`.
"""


class PluginReward(RewardModel):
    def __init__(
        self,
        name: str,
        use: str | RewardFunction,
        weight: float = 1,
        device: Device = None,
        caches: bool = False,
        options: Mapping[str, Any] | None = None,
        section: str = "reward.plugins",
    ) -> None:
        """With `caches`, the scores of files are kept under the plug-in's fingerprint."""
        self.name, self.weights, self.device, self.caches = name, {name: weight}, device, caches
        self.section, self.place = section, f"{section}.{name}.use"
        self.use = plugins.full_reference(use, REWARDS, self.place) if isinstance(use, str) else use
        self._plugin = plugins.load(self.use, self.place) if isinstance(self.use, str) else self.use
        if not callable(self._plugin):
            raise UserError(f"{self.place} is {use}, which is neither a function nor a class.")
        self._built_in = next((short for short in BUILT_IN_OPTIONS if REWARDS[short] == self.use), "")
        try:
            self.options = checked_options(self._built_in, options or {})
        except ValueError as error:
            raise UserError(f"{section}.{name}: {error}.") from None
        # Handed over as keywords, a stored reward's options could call any class at all, such as subprocess.Popen.
        if self.options and "options" not in _parameters(self._plugin):
            raise UserError(f"{section}.{name} has options, but {self.title} has no parameter `options` to take them.")
        # Nothing says that a user's code can be called from two threads at once.
        self._lock = Lock()

    @property
    def title(self) -> str:
        if self._built_in:
            return f"{self._built_in}: {self.options.get('model') or self.options['url']}"
        return self.use if isinstance(self.use, str) else getattr(self.use, "__name__", type(self.use).__name__)

    @cached_property
    def fingerprint(self) -> str:
        if not isinstance(self.use, str):
            raise UserError(f"The reward {self.name} was given as an object. To store it, name it as module:name.")
        code = plugins.fingerprint(self.use, self.place)
        if (
            self._built_in == "judge"
            and "url" not in self.options
            and Path(model := str(self.options["model"])).is_dir()
        ):
            return digest(code, self._scoring_options, folder_digest(Path(model), CHAT_SUFFIXES))
        return digest(code, self._scoring_options) if self.options else code

    def scores_as(self, other: PluginReward) -> bool:
        """Return whether both are the same code with the same options, apart from those that change no score."""
        return self._plugin is other._plugin and self._scoring_options == other._scoring_options

    @property
    def _scoring_options(self) -> dict[str, Any]:
        if not self._built_in:
            return self.options
        return BUILT_IN_OPTIONS[self._built_in].model_validate(self.options).model_dump(mode="json", exclude=TRANSPORT)

    def __call__(self, batch: Sequence[Sample | Take]) -> list[Judgement]:
        keys = [self._key(item) for item in batch]
        with self._lock:
            due = [number for number, key in enumerate(keys) if not (key and is_cached("plugins", key))]
            samples = {number: batch[number].load() for number in due}
            sizes = {number: _size(sample) for number, sample in samples.items()}
            scores = dict(zip(due, self._scores([batch[n] for n in due], list(samples.values())), strict=True))

        def judgement(number: int) -> Judgement:
            def entry() -> dict[str, np.ndarray]:
                return {"score": np.array(scores[number], float)}

            score = float((cached("plugins", key, entry) if (key := keys[number]) else entry())["score"])
            return Judgement({self.name: None if math.isnan(score) else score}, sizes.get(number, {}))

        return [judgement(number) for number in range(len(batch))]

    def _key(self, item: Sample | Take) -> str | None:
        if not (self.caches and isinstance(item, Take)):
            return None
        files = [file and clip_digest(file) for file in (item.clip, item.image, item.last_image)]
        return digest(self.fingerprint, READER_DIGEST, files, item.prompt)

    def _scores(self, batch: Sequence[Sample | Take], samples: list[Sample]) -> list[float | None]:
        if not batch:
            return []
        function = self._function
        try:
            returned = function(samples)
            # A generator does its work only now.
            returned = list(returned) if inspect.isgenerator(returned) else returned
        except RewardUnavailable as error:
            raise RewardUnavailable(f"{self.section}.{self.name}: {error}.") from error
        except (Exception, SystemExit) as error:
            if shortage(error):
                raise
            # Alone, the clip at fault raises its own error.
            for item in batch if len(batch) > 1 else ():
                self._scores([item], [item.load()])
            cause = f"failed: {error}" if isinstance(error, PluginError) else f"raised {plugins.described(error)}"
            raise self._error(batch, cause) from error
        values = returned.tolist() if hasattr(returned, "tolist") else returned
        if not isinstance(values, list | tuple) or len(values) != len(batch):
            raise self._error(batch, f"returned {repr(returned)[:100]}, and not a list of {len(batch)} score(s)")
        return [self._checked(item, value) for item, value in zip(batch, values, strict=True)]

    def _checked(self, item: Sample | Take, value: Any) -> float | None:
        # A network's head gives each score in a list of one.
        score = value.item() if math.prod(getattr(value, "shape", (0,))) == 1 else value
        score = score[0] if isinstance(score, list) and len(score) == 1 else score
        if score is None:
            return None
        if not isinstance(score, int | float) or not 0 <= score <= 1:
            raise self._error([item], f"returned {repr(value)[:100]}. A score is from 0 to 1, or None if none applies")
        return float(score)

    @cached_property
    def _function(self) -> RewardFunction:
        try:
            offered = {"device": lambda: resolve_device(self.device), "options": lambda: deepcopy(self.options)}
            wanted = _parameters(self._plugin)
            bound = partial(self._plugin, **{name: make() for name, make in offered.items() if name in wanted})
            return bound() if isinstance(self._plugin, type) else bound
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"The reward plug-in {self.name} cannot be set up: {plugins.described(error)}") from error

    def _error(self, batch: Sequence[Sample | Take], cause: str) -> PluginError:
        more = f" and {len(batch) - 1} more" if len(batch) > 1 else ""
        return PluginError(f"{batch[0].name}{more}: the reward plug-in {self.name} ({self.title}) {cause}.")


def _parameters(plugin: RewardFunction) -> set[str]:
    try:
        return set(inspect.signature(plugin).parameters)
    except ValueError:
        # Code written in C may have no signature.
        return set()


def _size(sample: Sample) -> dict[str, int]:
    return dict(zip(("frames", "height", "width"), sample.frames.shape, strict=False))
