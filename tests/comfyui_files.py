"""Writes clips with a graph in them, stored as each of ComfyUI's saving nodes stores it."""

import json

import av
from PIL import Image

NEGATIVE = "blurry, static"


def node(kind, **inputs):
    """An input that is a tuple is a link."""
    return {"class_type": kind, "inputs": inputs}


def wan_graph(prompt, key_frames=("start_image",)):
    """The core nodes for Wan 2.2, with its two samplers. The negative prompt comes first."""
    kind = "WanFirstLastFrameToVideo" if "end_image" in key_frames else "WanImageToVideo"
    both = {"positive": ("wan", 0), "negative": ("wan", 1)}
    return {
        "no": node("CLIPTextEncode", text=NEGATIVE),
        "yes": node("CLIPTextEncode", text=prompt),
        "load": node("LoadImage", image="key.png"),
        "wan": node(kind, positive=("yes", 0), negative=("no", 0), length=81, **dict.fromkeys(key_frames, ("load", 0))),
        "high": node("KSamplerAdvanced", **both, latent_image=("wan", 2)),
        "low": node("KSamplerAdvanced", **both, latent_image=("high", 0)),
        "decode": node("VAEDecode", samples=("low", 0)),
        "video": node("CreateVideo", images=("decode", 0)),
        "save": node("SaveVideo", video=("video", 0), filename_prefix="video/ComfyUI"),
    }


def write_take(path, frames, graph, saver="SaveVideo"):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(graph)
    if saver == "SaveAnimatedWEBP":
        first, *rest = map(Image.fromarray, frames)
        exif = first.getexif()
        exif[0x0110], exif[0x010F] = f"prompt:{text}", "workflow:{}"
        first.save(path, save_all=True, append_images=rest, duration=62, exif=exif)
        return path
    tags = {
        "SaveVideo": {"prompt": text},
        "SaveWEBM": {"prompt": text},
        "Video Combine": {"prompt": json.dumps(text)},
        "Video Combine, in a comment": {"comment": json.dumps({"prompt": text, "workflow": {}})},
        "Video Combine, oldest": {"comment": json.dumps({"prompt": graph})},
    }[saver]
    is_mp4 = path.suffix == ".mp4"
    with av.open(path, "w", options={"movflags": "use_metadata_tags"} if is_mp4 and "prompt" in tags else {}) as file:
        file.metadata.update(tags)
        height, width = frames[0].shape[:2]
        stream = file.add_stream("libx264" if is_mp4 else "libvpx-vp9", 16, width=width, height=height)
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        file.mux(stream.encode())
    return path
