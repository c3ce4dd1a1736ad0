"""Which pretrained networks fill the reward's roles, and how closely they look."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Backbones:
    patches: str
    """DINOv2: features of each patch of a frame."""
    image_text: str
    """SigLIP, through open_clip."""
    video_text: str | None
    """X-CLIP. Without it, motion and text rest on the other roles."""
    key_frames: int
    patch_side: int
    """Key frames are scaled to the area of a square with this side."""
    image_text_frames: int
    image_text_grid: int | None
    """Patches a side for those frames. None is the network's own."""
    flow_side: int


PRESETS = {
    "small": Backbones(
        patches="facebook/dinov2-small",
        image_text="timm/ViT-B-16-SigLIP",
        video_text=None,
        key_frames=4,
        patch_side=126,
        image_text_frames=1,
        image_text_grid=10,
        flow_side=96,
    ),
    "standard": Backbones(
        patches="facebook/dinov2-small",
        image_text="timm/ViT-B-16-SigLIP",
        video_text="microsoft/xclip-base-patch32",
        key_frames=8,
        patch_side=252,
        image_text_frames=4,
        image_text_grid=None,
        flow_side=160,
    ),
}
