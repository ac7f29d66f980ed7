"""`report.html`: one file, with no script and nothing to fetch."""

import base64
import re
from collections.abc import Mapping, Sequence
from html import escape, unescape
from typing import Any

import pandas as pd

from featjax.experiment.claims import Claim, measurement_text

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
       max-width: 68rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.5rem; }
table { border-collapse: collapse; width: 100%; font-size: .92rem; }
th, td { text-align: left; vertical-align: top; padding: .4rem .7rem .4rem 0;
         border-bottom: 1px solid #ddd; }
small, figcaption { color: #555; }
.scroll { overflow-x: auto; }
.number { white-space: nowrap; font-variant-numeric: tabular-nums; }
.verdict { font-weight: 600; padding: .1rem .5rem; border-radius: .3rem; }
.holds { background: #d7ebf7; color: #00466e; }
.fails { background: #fbe0cf; color: #8a3400; }
.inconclusive { background: #e8e8e8; color: #444; }
figure { margin: 2rem 0; }
img { max-width: 100%; }
.settings { display: grid; gap: 0 2rem;
            grid-template-columns: repeat(auto-fit, minmax(17rem, 1fr)); }
.settings td { overflow-wrap: anywhere; }
"""
_CLAIMS = """<h2>Claims</h2>
<p>A claim holds if its whole 95% interval meets the criterion, and fails if none of it does.
With fewer than three independent units, or with most of them missing, it is inconclusive.</p>
"""


def claims_table(claims: Sequence[Claim]) -> str:
    rows = []
    for claim in claims:
        criterion = claim.criterion and f"Criterion: {claim.criterion}"
        verdict = escape(claim.verdict)
        rows.append(
            f'<tr><td><span class="verdict {verdict}">{verdict}</span></td>'
            f"<td>{escape(claim.statement)}<br><small>{escape(criterion)} "
            f"<code>{escape(claim.id)}</code></small></td>"
            f'<td class="number">{escape(measurement_text(claim)).replace(", n =", "<br>n =")}</td>'
            f"<td>{escape(claim.source)}</td></tr>"
        )
    head = "<tr><th>Verdict</th><th>Claim</th><th>Value [95% interval], n</th><th>Source</th></tr>"
    return f'<div class="scroll"><table>{head}{"".join(rows)}</table></div>'


def results_tables(tables: Mapping[str, pd.DataFrame]) -> str:
    return "".join(
        f'<h2>{escape(heading)}</h2><div class="scroll">{rows.to_html(index=False, border=0)}</div>'
        for heading, rows in tables.items()
    )


def render(
    *,
    title: str,
    description: str,
    claims: Sequence[Claim],
    results: Mapping[str, pd.DataFrame],
    images: Mapping[str, bytes],
    captions: Mapping[str, str],
    tables: Mapping[str, Mapping[Any, Any]],
) -> str:
    """The page. `images` are PNG files, and `tables` are the settings by heading."""
    figures = "\n".join(
        f'<figure><img alt="{escape(name.replace("_", " "))}" '
        f'src="data:image/png;base64,{base64.b64encode(image).decode()}">'
        f"<figcaption><code>{escape(name)}</code>"
        f"{escape(': ' + captions[name]) if name in captions else ''}</figcaption></figure>"
        for name, image in images.items()
    )
    settings = "\n".join(_settings(heading, values) for heading, values in tables.items())
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>featjax: {escape(title)}</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>{escape(title)}</h1>
<p>{escape(description)}</p>
{_CLAIMS + claims_table(claims) if claims else ""}
{results_tables(results)}
<h2>Figures</h2>
{figures}
<h2>Settings</h2>
<div class="settings">{settings}</div>
</body>
</html>
"""


def figure_names(html: str) -> list[str]:
    """Those that a page shows."""
    return list(map(unescape, re.findall("<figcaption><code>(.*?)</code>", html)))


def _settings(heading: str, values: Mapping[Any, Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.6g}"
        return "default" if value is None else str(value)

    rows = "".join(
        f"<tr><th>{escape(str(key))}</th><td>{escape(text(value))}</td></tr>"
        for key, value in values.items()
    )
    return f"<section><h3>{escape(heading)}</h3><table>{rows}</table></section>"
