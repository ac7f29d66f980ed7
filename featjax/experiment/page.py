"""`report.html`: one file, with no script and nothing to fetch. `page.html` is its template."""

import base64
import html
import re
from collections.abc import Mapping, Sequence

import jinja2
import pandas as pd

from featjax.experiment.claims import Claim, measurement_text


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
}


def _macro(name: str, *arguments: object) -> str:
    return str(getattr(_TEMPLATES.get_template("page.html").module, name)(*arguments))


def summary(claims: Sequence[Claim], results: Mapping[str, pd.DataFrame]) -> str:
    """The claims and tables alone, for a notebook."""
    return _macro("claims_table", claims) + _macro("results_tables", results)


def render(
    *,
    title: str,
    description: str,
    claims: Sequence[Claim],
    results: Mapping[str, pd.DataFrame],
    images: Mapping[str, bytes],
    captions: Mapping[str, str],
    settings: Mapping[str, Mapping[str, object]],
) -> str:
    """The page. `images` are PNG files, and `results` and `settings` are by heading."""
    return _macro("page", title, description, claims, results, images, captions, settings)


def figure_names(page: str) -> list[str]:
    """The figures that a page shows."""
    return list(map(html.unescape, re.findall('<figure data-name="(.*?)">', page)))
