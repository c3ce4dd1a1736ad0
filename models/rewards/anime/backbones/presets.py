"""A preset says which pretrained networks fill the reward's roles, and at what resolution they run."""

from dataclasses import dataclass, replace
from pathlib import Path

from anialign.config.settings import RewardSettings, Roles
from anialign.models.rewards.anime.features.footage import FLOW_SIDE


@dataclass(frozen=True)
class Backbones:
    """This names the network in each role, and its resolution. `settings.Roles` describes the roles."""

    patches: str
    image_text: str
    video_text: str | None
    key_frames: int
    patch_side: int
    """Key frames are scaled to the area of a square with this side."""
    image_text_frames: int
    image_text_grid: int | None
    """The image-text network gets this many patches a side. None stands for its native grid."""
    flow_side: int
    detector: str | None = None
    segmenter: str | None = None
    identity: str | None = None

    @property
    def models(self) -> list[str]:
        return [model for role in Roles.model_fields if (model := getattr(self, role))]


_STANDARD = Backbones(
    patches="facebook/dinov2-small",
    image_text="timm/ViT-B-16-SigLIP2",
    video_text="microsoft/xclip-base-patch32",
    key_frames=8,
    patch_side=252,
    image_text_frames=4,
    image_text_grid=None,
    flow_side=FLOW_SIDE,
)
PRESETS = {
    "small": replace(_STANDARD, video_text=None, key_frames=4, patch_side=126, image_text_frames=1, image_text_grid=10),
    "standard": _STANDARD,
    "large": replace(
        _STANDARD,
        image_text_frames=8,
        detector="IDEA-Research/grounding-dino-base",
        segmenter="facebook/sam2.1-hiera-tiny",
        identity="Salesforce/blip-image-captioning-large",
    ),
}


def backbones_for(settings: RewardSettings) -> Backbones:
    chosen = settings.roles.model_dump(exclude_none=True)
    # A stored reward must find its folders from anywhere.
    chosen |= {role: str(Path(model).resolve()) for role, model in chosen.items() if Path(model).is_dir()}
    return replace(PRESETS[settings.backbones or "standard"], **chosen)
