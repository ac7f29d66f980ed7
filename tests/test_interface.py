"""The public surface, and the examples in docstrings and docs."""

import ast
import doctest
import inspect
import re
import shlex
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest
from helpers import CHECKOUT, DATA, public

import featjax
from featjax.cli import program
from featjax.experiment.run_folder import RunFolder

REFERENCE = (DATA / "signatures.txt").read_text("utf-8").splitlines()


def signature(value):
    if not (inspect.isclass(value) or inspect.isfunction(value)) or value is featjax.InputError:
        return ""
    parameters = inspect.signature(value).parameters.values()
    if inspect.isclass(value) and issubclass(value, nn.Module):
        parameters = list(parameters)[:-2]  # Flax adds `parent` and `name`.
    plain = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return re.sub(r"=(Loss\(.*?>\)|<(?!factory).*?>+)(?=[,)])", "=…", str(plain))


def test_no_public_signature_changes_unnoticed():
    """Programs depend on these: a signature may be added to, but not otherwise changed."""
    assert sorted(REFERENCE) == sorted(f"{name}{signature(value)}" for name, value in public())


def featjax_names(code):
    """Every dotted name under featjax that some code imports or uses, without that prefix."""
    nodes, bound = list(ast.walk(ast.parse(code))), {}
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            source = [*["featjax.studies"] * getattr(node, "level", 0), getattr(node, "module", "")]
            bound[alias.asname or alias.name] = ".".join(filter(None, [*source, alias.name]))
    dotted = (ast.unparse(node).partition(".") for node in nodes if isinstance(node, ast.Attribute))
    names = {
        *bound.values(),
        *(f"{bound[head]}.{rest}" for head, _, rest in dotted if head in bound),
    }
    return {name.removeprefix("featjax.") for name in names if name.startswith("featjax.")}


def private_names(code):
    known = {entry.partition("(")[0] for entry in REFERENCE} | {"studies"}
    namespaces = {name.partition(".")[0] for name in known}

    def is_public(name):
        parts = re.findall(r"\w+", name)
        return name in namespaces or bool({parts[0], ".".join(parts[:2])} & known)

    return sorted(name for name in featjax_names(code) if not is_public(name))


def test_the_studies_use_only_public_names():
    assert private_names("from featjax import analysis as a\na.rsa, a.patterns.blocks") == [
        "analysis.patterns",
        "analysis.patterns.blocks",
    ]
    assert private_names("from featjax.base import checks") == ["base.checks"]
    studies = sorted(CHECKOUT.glob("featjax/studies/**/*.py"))
    assert len(studies) > 14
    assert {x.name: found for x in studies if (found := private_names(x.read_text("utf-8")))} == {}


@pytest.mark.parametrize(
    "name", [name for name, value in public() if ">>>" in (value.__doc__ or "")]
)
def test_docstring_examples(name):
    value, runner = dict(public())[name], doctest.DocTestRunner()
    names = {"np": np, value.__name__: value}
    runner.run(doctest.DocTestParser().get_doctest(value.__doc__, names, name, None, 0))
    assert (runner.failures, runner.tries > 0) == (0, True)


PAGES = [
    path.relative_to(CHECKOUT).as_posix()
    for path in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")))
    if "```python" in path.read_text("utf-8")
]


@pytest.mark.parametrize(
    "page", [pytest.param(x, marks=[pytest.mark.newest] * ("own-model" in x)) for x in PAGES]
)
def test_the_docs_code_runs(page, tmp_path, monkeypatch, no_figures):
    text, names = (CHECKOUT / page).read_text("utf-8"), {}
    monkeypatch.chdir(tmp_path)
    for table in re.findall(r"```csv\n(.*?)```", text, re.S):
        Path("norms.csv").write_text(table, "utf-8")
    blocks = re.findall(r"```python\n(.*?)```", text, re.S)
    assert len(blocks) == text.count("```py")
    for block in blocks:
        if file := re.match(r"# (\w+\.py)\n", block):
            Path(file[1]).write_text(block, "utf-8")
        exec(block, names)
    # Every command that names one of the page's files is at least understood.
    for line in re.findall(r"^featjax (run .*\.py.*?)(?: +#.*)?$", text, re.M):
        if not Path(re.search(r"\w+\.py", line)[0]).exists():
            continue
        with monkeypatch.context() as patch, pytest.raises(StopIteration):
            patch.setattr(RunFolder, "check", lambda *_: next(iter(())))
            options = program._parser().parse_args(line.split())
            program._start(options.experiment, options)


DOCS = [*sorted(CHECKOUT.glob("*.md")), *sorted(CHECKOUT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", DOCS, ids=lambda path: path.name)
def test_the_docs_commands_are_understood_and_their_links_lead_somewhere(page):
    text = page.read_text("utf-8").replace("\\\n", "")
    commands = "".join(re.findall(r"```sh\n(.*?)```", text, re.S))
    for line in re.findall(r"^featjax (.*)$", commands, re.M):
        options = program._parser().parse_args(shlex.split(line, comments=True))
        if options.command == "run" and not options.experiment.endswith((".py", "$@")):
            program._with_flags(options.experiment, {}, options)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]
        assert not anchor or anchor in anchors, f"{path}#{anchor}"


def test_every_page_with_code_is_run():
    assert {"README.md", "docs/api.md", "docs/own-experiment.md", "docs/own-rule.md"} <= set(PAGES)
