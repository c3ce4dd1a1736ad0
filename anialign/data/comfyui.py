"""This module reads what a clip was made from in the graph of nodes that ComfyUI stores in its file.

The graph maps ids to nodes, each with a `class_type` and `inputs`. An input is a value, or a link: the id of another
node and the number of one of its outputs.
"""

import json
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from av import FFmpegError
from PIL import ExifTags, Image

from anialign.config.dimensions import MOST_PROMPT_LETTERS
from anialign.data.readers import NOT_TEXT
from anialign.errors import BadMedia
from anialign.io.video.animations import PILLOW_ERRORS, animation_format
from anialign.io.video.containers import open_stream

SAVER = re.compile(r"video|webm|animated", re.IGNORECASE)
SAMPLER_PROMPTS = ("positive", "guider", "text_embeds")
# A node with one of these inputs hands its prompt on through its first output.
PASSED_ON = (*SAMPLER_PROMPTS, "original_text_embeds", "conditioning")
# These nodes of ComfyUI and of WanVideoWrapper hold text, in the input that is named.
TEXT_INPUTS = {
    "CLIPTextEncode": "text",
    "WanVideoTextEncode": "positive_prompt",
    "WanVideoTextEncodeCached": "positive_prompt",
    "WanVideoTextEncodeSingle": "prompt",
    "PrimitiveString": "value",
    "PrimitiveStringMultiline": "value",
}
PICTURE_INPUT = re.compile(r"(?!latent_image$|image_embeds$).*(?:image|pixels|video|input_frames)")


@dataclass(frozen=True)
class Workflow:
    """This is what a clip's graph says of the clip."""

    prompt: str = ""
    doubt: str = ""
    """This says why the graph gives no prompt. The other fields then say nothing."""
    is_text_to_video: bool = False
    has_last_image: bool = False


@dataclass(frozen=True, eq=False)
class Node:
    kind: str
    inputs: Mapping[str, Any]
    links: dict[str, tuple[Node, int]]

    @property
    def is_sampler(self) -> bool:
        return "Sampler" in self.kind and any(name in self.links for name in SAMPLER_PROMPTS)


class UnclearGraph(Exception):
    """The graph does not settle the prompt. The message says why."""


def read_workflow(clip: Path) -> Workflow | None:
    """Return what the clip's graph says, or None if it has no graph."""
    if not (nodes := _nodes(_stored_graph(clip))):
        return None
    savers = [node for node in nodes if SAVER.search(node.kind) and "filename_prefix" in node.inputs]
    # Where a graph saves several clips, a file that still has its name tells which one it is.
    named = [node for node in savers if _is_named_by(clip, node.inputs["filename_prefix"])]
    samplers = [node for node in _upstream(named or savers, _towards_samplers) if node.is_sampler]
    try:
        prompts = set(map(_positive_prompt, samplers))
    except UnclearGraph as error:
        return Workflow(doubt=str(error))
    if len(prompts) != 1:
        return Workflow(doubt="its samplers have different prompts" if prompts else "no sampler leads to a saved clip")
    used = _upstream(samplers, lambda node: node.links)
    linked = {name for node in used for name in node.links}
    starts_from_noise = any({"length", "num_frames"} & node.inputs.keys() for node in used)
    is_text_to_video = starts_from_noise and not any(map(PICTURE_INPUT.match, linked))
    return Workflow(prompts.pop(), is_text_to_video=is_text_to_video, has_last_image="end_image" in linked)


def stored_prompt(clip: Path) -> str:
    """Return the prompt in the clip's graph, or "" if there is none. An unclear graph gets a warning."""
    workflow = read_workflow(clip) or Workflow()
    if workflow.doubt:
        warnings.warn(f"{clip}: no prompt is read from its ComfyUI graph, since {workflow.doubt}.", stacklevel=2)
    return workflow.prompt


def _stored_graph(clip: Path) -> Any:
    # A damaged clip is reported when its frames are read, and another program's comment is no graph.
    with suppress(BadMedia, FFmpegError, *PILLOW_ERRORS):
        if not clip.is_file():
            return None
        if animation_format(clip) == "WEBP":
            with Image.open(clip) as image:
                return json.loads(str(image.getexif().get(ExifTags.Base.Model)).removeprefix("prompt:"))
        with open_stream(clip)[0] as container:
            # Matroska writes the names in capitals.
            tags = {name.lower(): text for name, text in container.metadata.items()}
        # Video Combine encodes the graph twice, and its older releases put it inside the comment.
        comment = {} if "prompt" in tags else json.loads(tags.get("comment", "{}"))
        graph = tags.get("prompt", comment.get("prompt") if isinstance(comment, dict) else None)
        while isinstance(graph, str):
            graph = json.loads(graph)
        return graph
    return None


def _nodes(graph: Any) -> list[Node]:
    nodes = {
        name: Node(str(node["class_type"]), node["inputs"], {})
        for name, node in (graph.items() if isinstance(graph, dict) else ())
        if isinstance(node, dict) and "class_type" in node and isinstance(node.get("inputs"), dict)
    }
    for node in nodes.values():
        for name, value in node.inputs.items():
            match value:
                case [str(source), int(output)] if source in nodes:
                    node.links[name] = nodes[source], output
    return list(nodes.values())


def _is_named_by(clip: Path, prefix: object) -> bool:
    name = re.split(r"[/\\]", str(prefix))[-1]
    return bool(re.fullmatch(rf"{re.escape(name)}_\d{{5,}}(?:_|-audio)?", clip.stem))


def _upstream(starts: Iterable[Node], followed: Callable[[Node], Iterable[str]]) -> list[Node]:
    """Return the nodes, and all that feed them through the inputs that `followed` names."""
    found = list(starts)
    seen = set(found)
    for node in found:
        for source, _ in (node.links[name] for name in followed(node) if name in node.links):
            if source not in seen:
                seen.add(source)
                found.append(source)
    return found


def _towards_samplers(node: Node) -> Iterable[str]:
    """Return the inputs that carry the clip itself. A sampler that drew the start image has another prompt."""
    if node.is_sampler:
        return "latent_image", "samples"
    return () if {"start_image", "positive"} & node.links.keys() else node.links


def _positive_prompt(sampler: Node) -> str:
    @cache
    def text(node: Node, name: str) -> str:
        if name not in node.links:
            if not isinstance(value := node.inputs.get(name), str):
                raise UnclearGraph(f"its {node.kind} node has no text")
            return value
        source, output = node.links[name]
        # The nodes that hand on both prompts give the negative one second.
        if output:
            raise UnclearGraph(f"the prompt is not the first output of its {source.kind} node")
        if source.kind == "StringConcatenate":
            joined = text(source, "string_a") + text(source, "delimiter") + text(source, "string_b")
            return joined[: MOST_PROMPT_LETTERS + 1]
        if source.kind in TEXT_INPUTS and "extender_args" not in source.links:
            return text(source, TEXT_INPUTS[source.kind])
        if source.kind != "ConditioningZeroOut" and (onward := [name for name in PASSED_ON if name in source.links]):
            return text(source, onward[0])
        raise UnclearGraph(f"the prompt is made or changed by a {source.kind} node")

    try:
        prompt = text(sampler, next(name for name in SAMPLER_PROMPTS if name in sampler.links))
    except RecursionError as error:
        raise UnclearGraph("its links run in a circle") from error
    if len(prompt) > MOST_PROMPT_LETTERS:
        raise UnclearGraph(f"the prompt is longer than {MOST_PROMPT_LETTERS:,} characters")
    if NOT_TEXT.search(prompt):
        raise UnclearGraph("the prompt is not valid text")
    return prompt.strip()
