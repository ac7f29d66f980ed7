"""`report.html`: one file, with no script and nothing to fetch. `page.html` is its template."""

import base64
import html
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import pandas as pd

from featjax.experiment import across
from featjax.experiment.claims import Claim, measurement_text
from featjax.experiment.settings import Settings, cell_text, value_text


def _setting_text(value: object) -> str:
    return (
        f"{value:.6g}" if isinstance(value, float) else "default" if value is None else str(value)
    )


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, ""), autoescape=True, trim_blocks=True
)
_TEMPLATES.filters |= {
    "base64": lambda content: base64.b64encode(content).decode(),
    "measurement": measurement_text,
    "setting": _setting_text,
    "by_id": across.by_id,
    "cell": cell_text,
    "how_many": across.how_many,
    "tally": across.tally,
    "value": value_text,
}


def _macro(name: str, *arguments: object) -> str:
    return str(getattr(_TEMPLATES.get_template("page.html").module, name)(*arguments))


def summary(
    claims: Sequence[Claim], results: Mapping[str, pd.DataFrame], sweep: Mapping[str, list[Any]]
) -> str:
    """The claims and tables alone, for a notebook."""
    grid = Settings({}, sweep)
    return _macro("any_claims", claims, grid) + _macro("results_tables", results, grid)


def render(
    *,
    title: str,
    description: str,
    claims: Sequence[Claim],
    results: Mapping[str, pd.DataFrame],
    images: Mapping[str, bytes],
    captions: Mapping[str, str],
    settings: Mapping[str, Mapping[str, object]],
    sweep: Mapping[str, list[Any]] | None = None,
    cells: Sequence[str] = (),
) -> str:
    """The page. `images` are PNG files, and `results` and `settings` are by heading. A grid's links
    to the folders of its `cells`."""
    grid = Settings({}, sweep or {})
    links = list(zip(grid.cells(), cells, strict=False))
    return _macro(
        "page", title, description, claims, results, images, captions, settings, grid, links
    )


def figure_names(page: str) -> list[str]:
    """The figures that a page shows."""
    return list(map(html.unescape, re.findall('<figure data-name="(.*?)">', page)))
