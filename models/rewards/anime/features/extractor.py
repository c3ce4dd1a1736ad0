"""The extractor computes a clip's, an image's or a text's features once for all six dimensions, cached by content."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np

from anialign.errors import UserError
from anialign.io.cache import Arrays, cached, folder_digest
from anialign.io.files import digest
from anialign.io.fingerprints import code_digest
from anialign.io.images import as_pixels
from anialign.io.video import READER_DIGEST, WHOLE, Box, Reel, Video, clip_digest, without_bars
from anialign.models.devices import Device, resolve_device
from anialign.models.hub import model_folder
from anialign.models.rewards.anime.backbones.presets import Backbones
from anialign.models.rewards.anime.features import character_detection, characters, picture
from anialign.models.rewards.anime.features.cast import reference_pictures
from anialign.models.rewards.anime.features.evidence import PHRASES, Observation
from anialign.models.rewards.anime.features.footage import KEY_SIDE, read_footage, scaled_to_area
from anialign.models.rewards.anime.features.movement import trace_movement
from anialign.models.rewards.anime.features.picture import Patches
from anialign.models.rewards.anime.features.steadiness import trace_steadiness

Picture = Path | np.ndarray
CAMERA_WORDS = re.compile(
    r"\b(camera|pan(s|ning)?|zoom\w*|dolly|tracking shot|handheld)\b|"
    "カメラ|ズーム|パンアップ|パンダウン|镜头|鏡頭|运镜",
    re.IGNORECASE,
)
# The modules that decide what a cache entry holds.
SOURCES = [*Path(__file__).parent.glob("*.py"), *Path(__file__).parents[1].glob("backbones/*networks.py")]


class FeatureExtractor:
    def __init__(self, backbones: Backbones, cast: Path | None = None, device: Device = None) -> None:
        self.backbones, self.cast, self.device = backbones, reference_pictures(cast) if cast else [], device
        self._loaded: dict[str, Any] = {}
        # Features are extracted in several threads. Loading and the tokenizers cannot be shared.
        self._one_at_a_time = RLock()
        self._image_locks = [RLock() for _ in range(64)]

    def observe(self, clip: Path | Reel, prompt: str, image: Picture | None) -> Observation:
        """Return the features of a clip, its prompt and its start image."""
        return self.observe_lazily(_content(clip), lambda: without_bars(clip, image), prompt, image)

    def observe_lazily(
        self, content: str, make: Callable[[], tuple[Video | Reel, Box]], prompt: str, image: Picture | None
    ) -> Observation:
        """Return what `observe` does, for frames whose digest is `content`.

        `make` is called only if the cache lacks them, and returns the frames with the image's box.
        """

        def extract() -> Arrays:
            video, box = make()
            features = self._extract_clip(video, self.image_features(image, box) if image is not None else None)
            return features | {"image_box": np.array([(side.start or 0, side.stop or 0) for side in box])}

        key = digest(self._key, content, None if image is None else (_content(image), self._cast_key))
        clip_features = cached("clips", key, extract)
        start_features = self.image_features(image, image_box(clip_features)) if image is not None else None
        return Observation(
            clip_features, self.text_features(prompt) if prompt.strip() else None, start_features, self.phrases
        )

    def image_features(self, image: Picture, box: Box = WHOLE) -> Arrays:
        key = digest(self._key, _content(image), repr(box))
        # Clips that share an image come together, and all but the first wait for its features.
        with self._image_locks[int(key, 16) % len(self._image_locks)]:
            return cached("images", key, lambda: self.look_at_image(image, box))

    def text_features(self, text: str) -> Arrays:
        def embed() -> Arrays:
            spaces = [role for role in ("image_text", "video_text") if getattr(self.backbones, role)]
            readable = {space: self.network(space).text(text) for space in spaces if self.network(space).can_read(text)}
            return readable | {"names_camera": np.array(bool(CAMERA_WORDS.search(text)))}

        key = digest(self._key, text)
        with self._one_at_a_time:
            return cached("texts", key, embed)

    @cached_property
    def phrases(self) -> dict[str, Arrays]:
        by_name = {name: [self.text_features(text) for text in texts] for name, texts in PHRASES.items()}
        return {
            name: {key: np.stack([one[key] for one in embedded]) for key in embedded[0] if key != "names_camera"}
            for name, embedded in by_name.items()
        }

    @cached_property
    def weight_digests(self) -> dict[str, str]:
        return {model: folder_digest(model_folder(model), [".safetensors"]) for model in self.backbones.models}

    @cached_property
    def _key(self) -> str:
        return digest(extraction_code(), asdict(self.backbones), self.weight_digests)

    @cached_property
    def _cast_key(self) -> list[list[str]]:
        return [[clip_digest(path) for path in member] for member in self.cast]

    @cached_property
    def _cast_features(self) -> list[list[Arrays]]:
        for path in (path for member in self.cast for path in member):
            if not self.image_features(path)["labels"].any():
                raise UserError(f"{path}: no character was found in this reference picture. Crop it, or remove it.")
        return [[self.image_features(path) for path in member] for member in self.cast]

    def look_at_image(self, picture_or_file: Picture, box: Box = WHOLE) -> Arrays:
        """Return an image's features, without the cache."""
        original = np.ascontiguousarray(as_pixels(picture_or_file)[box])
        image = scaled_to_area(original, KEY_SIDE)
        patches = self.network("patches")([image], self.backbones.patch_side)[0]
        labels = self._find_characters(original, image, patches)
        features = {"summary": patches.summary, "palette": picture.palette(image)}
        if self.backbones.identity and labels.any():
            features["identity"] = self.network("identity")(characters.cutouts(image, labels, labels.max()))
        return features | characters.describe_characters(patches, labels)

    def _find_characters(self, original: np.ndarray, image: np.ndarray, patches: Patches) -> np.ndarray:
        if self.backbones.detector:
            with self._one_at_a_time:
                boxes = self.network("detector")(original)
        else:
            network = self.network("image_text")
            regions = network.regions(image, character_detection.likeness_to_grid(patches, network.grid))
            kinds = (self.phrases[name]["image_text"] for name in ("characters", "scenery"))
            labels = character_detection.find_characters(patches, regions, *kinds)
            if not self.backbones.segmenter:
                return labels
            boxes = character_detection.boxes_around(labels, original.shape)
        outlined = self.backbones.segmenter and len(boxes)
        masks = (
            self.network("segmenter")(original, boxes)
            if outlined
            else character_detection.box_masks(boxes, original.shape)
        )
        return character_detection.labels_from(masks, patches.attention.shape)

    def _extract_clip(self, video: Video | Reel, image: Arrays | None) -> Arrays:
        backbones = self.backbones
        footage = read_footage(video, backbones.flow_side, backbones.key_frames)
        patches = self.network("patches")(footage.keys, backbones.patch_side)
        every = backbones.key_frames // backbones.image_text_frames
        features = {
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
            features["video_text"] = self.network("video_text").video(footage.keys)
        if image and image["labels"].any():
            features |= characters.follow_characters(image, patches, self._cast_features)
        if image and "identity" in image:
            count, masked = len(image["identity"]), zip(footage.keys, features["character_masks"], strict=True)
            embedded = np.stack([self.network("identity")(characters.cutouts(*pair, count)) for pair in masked])
            features["character_identity"] = (embedded * image["identity"]).sum(axis=-1)
        return features

    def network(self, role: str) -> Any:
        """Return the network of a role. It is loaded, and torch with it, only when something is not in the cache."""
        with self._one_at_a_time:
            if role not in self._loaded:
                from anialign.models.rewards.anime.backbones import character_networks, networks

                network = (networks.ROLES | character_networks.ROLES)[role]
                self._loaded[role] = network(getattr(self.backbones, role), resolve_device(self.device))
        return self._loaded[role]


def extraction_code() -> str:
    """Return a hash of the code that decides a clip's features."""
    return digest(code_digest(SOURCES), READER_DIGEST)


def image_box(clip_features: Arrays) -> Box:
    """Return the box of its start image that a clip was compared with."""
    rows, columns = (slice(start, stop) if stop else slice(None) for start, stop in clip_features["image_box"].tolist())
    return rows, columns


def _content(media: Path | Reel | np.ndarray) -> str:
    if isinstance(media, Path):
        return clip_digest(media)
    if isinstance(media, Reel):
        return digest(list(map(_content, media.pixels)), media.fps)
    return digest(hashlib.sha256(np.ascontiguousarray(media).data).hexdigest(), media.shape)
