"""The plug-in `remote`: a reward that a server computes, over the JSON protocol of docs/judges.md."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from anialign.config.plugin_options import RemoteOptions
from anialign.errors import PluginError
from anialign.io.cache import cached, is_cached
from anialign.io.files import digest
from anialign.models.parallel import batched
from anialign.models.rewards.base import Sample
from anialign.models.rewards.client import Client
from anialign.models.rewards.pictures import base64_png, spaced_frames

PROTOCOL = 1


class Reply(BaseModel):
    scores: list[Annotated[float, Field(ge=0, le=1, strict=True)] | None]


class Remote:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = RemoteOptions.model_validate(options)
        self.client = Client(self.options)

    def __call__(self, samples: Sequence[Sample]) -> list[float | None]:
        server = PROTOCOL, self.client.url, self.options.model, self.options.version
        encoded = list(map(self._encoded, samples))
        keys = [digest(server, sample) for sample in encoded]
        due = {key: sample for key, sample in zip(keys, encoded, strict=True) if not is_cached("remote", key)}
        for batch in batched(list(due), self.options.batch):
            for key, score in zip(batch, self._scores([due[key] for key in batch]), strict=True):
                cached("remote", key, partial(dict, score=score))

        def stored(key: str, sample: dict[str, Any]) -> float | None:
            score = cached("remote", key, lambda: {"score": self._scores([sample])[0]})["score"]
            return None if np.isnan(score) else float(score)

        return list(map(stored, keys, encoded, strict=True))

    def _scores(self, samples: list[dict[str, Any]]) -> np.ndarray:
        """Return the server's scores, with NaN for null."""
        request = {"protocol": PROTOCOL, "model": self.options.model, "samples": samples}
        scores = self.client.post(request, Reply).scores
        if len(scores) != len(samples):
            raise PluginError(f"{self.client.url} gave {len(scores)} score(s) for {len(samples)} sample(s)")
        return np.array(scores, float)

    def _encoded(self, sample: Sample) -> dict[str, Any]:
        frames, size = spaced_frames(sample.frames, self.options.frames), self.options.size
        return {
            "frames": [base64_png(frame, size) for frame in frames],
            "fps": float(sample.fps) * (len(frames) - 1) / (len(sample.frames) - 1),
            "prompt": sample.prompt,
            "image": None if sample.image is None else base64_png(sample.image, size),
            "last_image": None if sample.last_image is None else base64_png(sample.last_image, size),
        }
