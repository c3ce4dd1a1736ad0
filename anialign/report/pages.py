"""Renders a page as one file that works offline. Users' text is escaped wherever it appears."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from anialign.report.summary import interval_text


def render(template: str, also_from: Path | None = None, **values: Any) -> str:
    loader = FileSystemLoader([Path(__file__).parent / "templates", *filter(None, [also_from])])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters.update(interval=interval_text, figure=_figure)
    return environment.get_template(template).render(**values)


def _figure(value: float | None, style: str = ".2f") -> str:
    return "–" if value is None else format(value, style)
