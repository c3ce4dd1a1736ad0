"""Looks once at a clip, an image or a text, for all six dimensions, and caches what it saw by content."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np

from anialign.cache import Arrays, cached, folder_digest
from anialign.errors import UserError
from anialign.files import digest, file_digest
from anialign.images import read_image
from anialign.models.hub import model_folder
from anialign.models.reward import characters, finding, picture
from anialign.models.reward.cast import reference_pictures
from anialign.models.reward.evidence import Observation
from anialign.models.reward.footage import KEY_SIDE, read_footage, scaled_to_area
from anialign.models.reward.movement import trace_movement
from anialign.models.reward.patches import Patches
from anialign.models.reward.phrases import PHRASES
from anialign.models.reward.presets import Backbones
from anialign.models.reward.steadiness import trace_steadiness
from anialign.video import READER_DIGEST, WHOLE, Box, Reel, Video, clip_digest, without_bars

# The modules that decide what a cache entry holds.
SOURCES = (
    *("character_networks", "characters", "finding", "footage", "movement", "networks", "observer", "patches"),
    *("phrases", "picture", "steadiness", "warping"),
)


class Observer:
    def __init__(self, backbones: Backbones, cast: Path | None = None) -> None:
        self.backbones, self.cast = backbones, reference_pictures(cast) if cast else []
        self._loaded: dict[str, Any] = {}
        # Clips are observed from several threads. Loading and the tokenizers cannot be shared.
        self._one_at_a_time = RLock()
        self._looking = [RLock() for _ in range(64)]

    def observe(self, clip: Path, prompt: str, image: Path | None) -> Observation:
        return self.observe_made(clip_digest(clip), lambda: without_bars(clip, image), prompt, image)

    def observe_made(
        self, content: str, make: Callable[[], tuple[Video | Reel, Box]], prompt: str, image: Path | None
    ) -> Observation:
        """`content` names the frames. If the cache lacks them, `make` returns them with the image's box."""

        def look_at_clip() -> Arrays:
            video, box = make()
            seen = self._look_at_clip(video, self.look(image, box) if image else None)
            return seen | {"image_box": np.array([(side.start or 0, side.stop or 0) for side in box])}

        key = digest(self._key, content, image and (clip_digest(image), self._cast_key))
        seen_clip = cached("clips", key, look_at_clip)
        seen_image = self.look(image, image_box(seen_clip)) if image else None
        return Observation(seen_clip, self.read(prompt) if prompt.strip() else None, seen_image, self.phrases)

    def look(self, image: Path, box: Box = WHOLE) -> Arrays:
        key = digest(self._key, clip_digest(image), repr(box))
        # Clips that share an image come together, and all but the first wait for what it finds.
        with self._looking[int(key, 16) % len(self._looking)]:
            return cached("images", key, lambda: self.look_at_image(image, box))

    def read(self, text: str) -> Arrays:
        def embed() -> Arrays:
            spaces = [role for role in ("image_text", "video_text") if getattr(self.backbones, role)]
            readable = np.array(self.network("image_text").can_read(text))
            return {"readable": readable} | {space: self.network(space).text(text) for space in spaces}

        key = digest(self._key, text)
        with self._one_at_a_time:
            return cached("texts", key, embed)

    @cached_property
    def phrases(self) -> dict[str, Arrays]:
        read = {name: [self.read(text) for text in texts] for name, texts in PHRASES.items()}
        return {name: {key: np.stack([one[key] for one in all_]) for key in all_[0]} for name, all_ in read.items()}

    @cached_property
    def weight_digests(self) -> dict[str, str]:
        return {model: folder_digest(model_folder(model), [".safetensors"]) for model in self.backbones.models}

    @cached_property
    def _key(self) -> str:
        code = [file_digest(Path(__file__).with_stem(name)) for name in SOURCES]
        return digest(code, READER_DIGEST, asdict(self.backbones), self.weight_digests)

    @cached_property
    def _cast_key(self) -> list[list[str]]:
        return [[clip_digest(path) for path in member] for member in self.cast]

    @cached_property
    def _seen_cast(self) -> list[list[Arrays]]:
        for path in (path for member in self.cast for path in member):
            if not self.look(path)["labels"].any():
                raise UserError(f"{path}: no character was found in this reference picture. Crop it, or remove it.")
        return [[self.look(path) for path in member] for member in self.cast]

    def look_at_image(self, path: Path, box: Box = WHOLE) -> Arrays:
        original = np.ascontiguousarray(read_image(path)[box])
        image = scaled_to_area(original, KEY_SIDE)
        patches = self.network("patches")([image], self.backbones.patch_side)[0]
        labels = self._find_characters(original, image, patches)
        seen = {"summary": patches.summary, "palette": picture.palette(image)}
        if self.backbones.identity and labels.any():
            seen["identity"] = self.network("identity")(characters.cutouts(image, labels, labels.max()))
        return seen | characters.describe_characters(patches, labels)

    def _find_characters(self, original: np.ndarray, image: np.ndarray, patches: Patches) -> np.ndarray:
        if self.backbones.detector:
            with self._one_at_a_time:
                boxes = self.network("detector")(original)
        else:
            network = self.network("image_text")
            regions = network.regions(image, finding.likeness_to_grid(patches, network.grid))
            kinds = (self.phrases[name]["image_text"] for name in ("characters", "scenery"))
            labels = finding.find_characters(patches, regions, *kinds)
            if not self.backbones.segmenter:
                return labels
            boxes = finding.boxes_around(labels, original.shape)
        outlined = self.backbones.segmenter and len(boxes)
        masks = self.network("segmenter")(original, boxes) if outlined else finding.box_masks(boxes, original.shape)
        return finding.labels_from(masks, patches.attention.shape)

    def _look_at_clip(self, video: Video | Reel, image: Arrays | None) -> Arrays:
        backbones = self.backbones
        footage = read_footage(video, backbones.flow_side, backbones.key_frames)
        patches = self.network("patches")(footage.keys, backbones.patch_side)
        every = backbones.key_frames // backbones.image_text_frames
        seen = {
            "size": np.array(video.stated_size),
            "fps": np.array(video.fps),
            "key_time": footage.key_times,
            "summary": np.stack([frame.summary for frame in patches]),
            "palette": np.stack([picture.palette(key) for key in footage.keys]),
            "sharpness": np.array([picture.sharpness(key) for key in footage.keys]),
            "grain": np.array([picture.grain(key) for key in footage.keys]),
            "image_text": self.network("image_text").images(
                footage.keys[every - 1 :: every], backbones.image_text_grid
            ),
            **trace_steadiness(footage),
            **trace_movement(footage),
        }
        if backbones.video_text:
            seen["video_text"] = self.network("video_text").video(footage.keys)
        if image and image["labels"].any():
            seen |= characters.follow_characters(image, patches, self._seen_cast)
        if image and "identity" in image:
            count, masked = len(image["identity"]), zip(footage.keys, seen["character_masks"], strict=True)
            embedded = np.stack([self.network("identity")(characters.cutouts(*each, count)) for each in masked])
            seen["character_identity"] = (embedded * image["identity"]).sum(axis=-1)
        return seen

    def network(self, role: str) -> Any:
        """Loaded, and torch with it, only when something is not in the cache."""
        with self._one_at_a_time:
            if role not in self._loaded:
                from anialign.models.reward import character_networks, networks

                network = (networks.ROLES | character_networks.ROLES)[role]
                self._loaded[role] = network(getattr(self.backbones, role))
        return self._loaded[role]


def image_box(seen_clip: Arrays) -> Box:
    """Return the box of its start image that a clip was compared with."""
    rows, columns = (slice(start, stop) if stop else slice(None) for start, stop in seen_clip["image_box"].tolist())
    return rows, columns
