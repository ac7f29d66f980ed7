"""Builds the manual with Sphinx. The source folder is the repository, so that a link works both on
the site and in a checkout."""

from typing import Any

import featjax

project, release = "featjax", featjax.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
include_patterns = ["*.md", "docs/**"]
root_doc = "README"
default_role, smartquotes = "code", False
suppress_warnings = ["misc.highlighting_failure"]  # Pygments does not know CSV.
myst_heading_anchors = 3
html_theme, html_title = "furo", f"featjax {release}"
html_static_path, html_css_files = ["style.css"], ["style.css"]
html_copy_source = html_show_copyright = False
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
napoleon_use_param = False
# `Returns` is prose, and a line of `Attributes` may describe several.
napoleon_custom_sections = ["Returns", ("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"

SECTIONS = {
    "How to": "own-task own-rule gradients curricula probes evaluate behaviour own-agent infer "
    "own-model own-dataset vision own-experiment run-folder grids devices",
    "Results": "results feature-results family-results pretrained-results "
    "behaviour-results benchmarks",
    "Methods": "model uncertainty behaviour-method choices",
    "Reference": "api formats ../CHANGELOG architecture ../CONTRIBUTING",
}


def add_contents(app: Any, name: str, source: list[str]) -> None:
    """The site's menu. In a checkout, the README's own links serve."""

    def tree(pages: list[str], *options: str) -> str:
        return "\n".join(["\n```{toctree}", ":hidden:", *options, "", *pages, "```\n"])

    if name == root_doc:
        for caption, pages in SECTIONS.items():
            source[0] += tree([f"docs/{page}" for page in pages.split()], f":caption: {caption}")
    if name == "docs/api":
        source[0] += tree(["reference/featjax", "reference/*"], ":glob:")


def skip_fields(app: Any, what: str, name: str, value: object, *_: object) -> bool | None:
    """A named tuple's fields are described in its own docstring."""
    return True if str(value.__doc__).startswith("Alias for field") else None


def keep_colons(app: Any, what: str, name: str, value: object, _: object, lines: list[str]) -> None:
    """Napoleon takes what precedes a property's first colon for its type, so it is given none."""
    if what == "property" and lines:
        lines[0] = f": {lines[0]}"


def setup(app: Any) -> None:
    app.connect("source-read", add_contents)
    app.connect("autodoc-skip-member", skip_fields)
    app.connect("autodoc-process-docstring", keep_colons, priority=0)
