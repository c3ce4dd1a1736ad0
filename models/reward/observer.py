"""Looks once at a clip, an image or a text, for all six dimensions, and caches what it saw by content."""

from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from anialign.cache import Arrays, cached, folder_digest
from anialign.errors import BadMedia
from anialign.files import digest, file_digest
from anialign.images import read_image
from anialign.models.hub import model_folder
from anialign.models.reward import characters, picture
from anialign.models.reward.evidence import Observation
from anialign.models.reward.footage import KEY_SIDE, read_footage, scaled_to_area
from anialign.models.reward.movement import trace_movement
from anialign.models.reward.phrases import PHRASES
from anialign.models.reward.presets import Backbones
from anialign.models.reward.steadiness import trace_steadiness
from anialign.video import Video

if TYPE_CHECKING:
    from anialign.models.reward.networks import ImageTextNetwork, PatchNetwork, VideoTextNetwork

# The code that decides what a cache entry holds.
SOURCES = ("characters", "footage", "movement", "networks", "observer", "phrases", "picture", "steadiness", "warping")


class Observer:
    """The networks load only when something is not in the cache."""

    def __init__(self, backbones: Backbones) -> None:
        self.backbones = backbones

    def observe(self, clip: Path, prompt: str, image: Path | None) -> Observation:
        seen_image = self.look(image) if image else None
        key = digest(self._key, _content(clip), image and _content(image))
        seen_clip = cached("clips", key, lambda: self._look_at_clip(clip, seen_image))
        return Observation(seen_clip, self.read(prompt) if prompt.strip() else None, seen_image, self.phrases)

    def look(self, image: Path) -> Arrays:
        return cached("images", digest(self._key, _content(image)), lambda: self._look_at_image(image))

    def read(self, text: str) -> Arrays:
        def embed() -> Arrays:
            seen = {"readable": np.array(self._image_text.can_read(text)), "image_text": self._image_text.text(text)}
            return seen | ({"video_text": self._video_text.text(text)} if self.backbones.video_text else {})

        return cached("texts", digest(self._key, text), embed)

    @cached_property
    def phrases(self) -> dict[str, Arrays]:
        read = {name: [self.read(text) for text in texts] for name, texts in PHRASES.items()}
        return {name: {key: np.stack([one[key] for one in all_]) for key in all_[0]} for name, all_ in read.items()}

    @cached_property
    def weight_digests(self) -> dict[str, str]:
        roles = self.backbones.patches, self.backbones.image_text, self.backbones.video_text
        return {model: folder_digest(model_folder(model), [".safetensors"]) for model in roles if model}

    @cached_property
    def _key(self) -> str:
        code = [file_digest(Path(__file__).with_stem(name)) for name in SOURCES]
        return digest(code, asdict(self.backbones), self.weight_digests)

    def _look_at_image(self, path: Path) -> Arrays:
        image = scaled_to_area(read_image(path), KEY_SIDE)
        patches = self._patches([image])[0]
        regions = self._image_text.regions(image, characters.likeness_to_grid(patches, self._image_text.grid))
        kinds = (self.phrases[name]["image_text"] for name in ("characters", "scenery"))
        labels = characters.find_characters(patches, regions, *kinds)
        return {
            "summary": patches.summary,
            "palette": picture.palette(image),
            **characters.describe_characters(patches, labels),
        }

    def _look_at_clip(self, path: Path, image: Arrays | None) -> Arrays:
        video, backbones = Video(path), self.backbones
        footage = read_footage(video, backbones.flow_side, backbones.key_frames)
        patches = self._patches(footage.keys)
        every = backbones.key_frames // backbones.image_text_frames
        seen = {
            "size": np.array([len(video), video.width, video.height]),
            "key_time": footage.key_times,
            "summary": np.stack([frame.summary for frame in patches]),
            "palette": np.stack([picture.palette(key) for key in footage.keys]),
            "sharpness": np.array([picture.sharpness(key) for key in footage.keys]),
            "grain": np.array([picture.grain(key) for key in footage.keys]),
            "image_text": self._image_text.images(footage.keys[every - 1 :: every], backbones.image_text_grid),
            **trace_steadiness(footage),
            **trace_movement(footage),
        }
        if backbones.video_text:
            seen["video_text"] = self._video_text.video(footage.keys)
        if image and len(image["part_owner"]):
            seen |= characters.follow_characters(image, patches)
        return seen

    @cached_property
    def _patches(self) -> "PatchNetwork":
        from anialign.models.reward.networks import PatchNetwork

        return PatchNetwork(self.backbones.patches, self.backbones.patch_side)

    @cached_property
    def _image_text(self) -> "ImageTextNetwork":
        from anialign.models.reward.networks import ImageTextNetwork

        return ImageTextNetwork(self.backbones.image_text)

    @cached_property
    def _video_text(self) -> "VideoTextNetwork":
        from anialign.models.reward.networks import VideoTextNetwork

        assert self.backbones.video_text is not None
        return VideoTextNetwork(self.backbones.video_text)


def _content(path: Path) -> str:
    try:
        return file_digest(path)
    except OSError as error:
        raise BadMedia(f"{path}: {error.strerror}.") from error
