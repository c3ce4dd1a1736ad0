"""This module writes Label Studio's tasks, and reads the annotations, ratings and media paths of its exports."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit
from xml.etree.ElementTree import Element, SubElement, indent, tostring

LOCAL_FILES = "/data/local-files/?d="


def annotation_rows(item: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return a task of the full JSON export as JSON-MIN's rows. A model's predictions are not read."""
    if not isinstance(item.get("data"), Mapping):
        return [item]
    rows: list[Mapping[str, Any]] = []
    for annotation in item.get("annotations") or item.get("completions") or []:
        if not (annotation.get("was_cancelled") or annotation.get("skipped")):
            who, controls = annotation.get("completed_by"), dict[str, list[Any]]()
            for result in annotation.get("result") or []:
                controls.setdefault(str(result.get("from_name") or ""), []).append(result.get("value"))
            rows.append({**item["data"], **controls, "annotator": who.get("id") if isinstance(who, Mapping) else who})
    return rows or [{**item["data"], "annotator": None}]


def plain_answer(cell: str) -> str:
    """Return the value in an exported cell, such as 4 for `[{"rating": 4}]`.

    A deselected side of a Pairwise control is no vote, and not a tie.
    """
    if cell.startswith("[{"):
        with suppress(ValueError, KeyError):
            [value] = json.loads(cell)
            [answer] = value.get("choices") or [
                value[next((k for k in ("selected", "number") if k in value), "rating")]
            ]
            return "" if answer in ("none", None) else str(answer)
    return cell


def plain_path(cell: str) -> str:
    """Return a file's path under the document root, or under the media folder for an upload."""
    if not cell.startswith(("/data/local-files", "/data/upload/", "/storage-data/uploaded")):
        return cell
    address = urlsplit(cell)
    query = parse_qs(address.query.replace("+", "%2B"))
    return (query.get("d") or query.get("filepath") or [unquote(address.path).removeprefix("/data/")])[0]


def tasks(rows: Sequence[Mapping[str, str]]) -> list[dict[str, Any]]:
    media = ("clip", "image", "last_image")
    return [{"data": {k: LOCAL_FILES + quote(v) if v and k in media else v for k, v in row.items()}} for row in rows]


def labelling_config(questions: Mapping[str, str], stars: int, with_image: bool) -> str:
    view = Element("View")
    SubElement(view, "Text", name="shown_prompt", value="$prompt")
    if with_image:
        SubElement(view, "Image", name="shown_image", value="$image", maxWidth="320px")
    SubElement(view, "Video", name="shown_clip", value="$clip")
    for name, question in questions.items():
        SubElement(view, "Header", value=question, size="5")
        SubElement(view, "Rating", name=name, toName="shown_clip", maxRating=str(stars))
    indent(view)
    return tostring(view, encoding="unicode") + "\n"
