"""A page is one file that works offline. Users' text is escaped."""

import re
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from anialign.models.evaluation.statistics import FEWEST_PROMPTS
from anialign.reports.plots import interval_plot
from anialign.reports.summary import interval_text, plain_name


def render(template: str, also_from: Path | None = None, **values: Any) -> str:
    loader = FileSystemLoader([Path(__file__).parent / "templates", *filter(None, [also_from])])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(interval=interval_text, figure=_figure, plain=plain_name, sentence=_sentence)
    environment.globals.update(interval_plot=interval_plot, fewest_prompts=FEWEST_PROMPTS)
    return environment.get_template(template).render(**values)


def _figure(value: float | None, style: str = ".2f") -> str:
    return "–" if value is None else format(value, style)


def _sentence(text: str) -> Markup:
    """Return a terminal's message for a page: with a capital, a full stop, and its `commands` set as code."""
    # A setting or a file name at the start keeps its case.
    capital = re.sub(r"^[a-z]+(?=[ ,])", lambda word: word[0].capitalize(), text)
    return Markup(re.sub(r"`(.+?)`", r"<code>\1</code>", str(escape(f"{capital.rstrip('.')}."))))
