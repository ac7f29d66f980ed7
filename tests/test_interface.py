"""The public surface, the direction of imports, and the examples in docstrings and docs."""

import ast
import doctest
import inspect
import re
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest

import featjax

CHECKOUT = Path(__file__).parent.parent
# A module may import from its own row and those below it.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"forecast"},
    {"runner"},
    {"run_folder"},
    {"studies"},
    {"configuration", "defaults"},
    {"probes"},
    {"training"},
    {"rules"},
    {"datasets"},
    {"models"},
    {"report"},
    {"analysis"},
    {"optim"},
    {"sweeps"},
    {"files"},
    {"machine"},
    {"checks"},
]


def public():
    for prefix in ("", "analysis.", "datasets.", "models.", "rules.", "training."):
        module = getattr(featjax, prefix[:-1]) if prefix else featjax
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                yield prefix + name, value


def signature(value):
    parameters = inspect.signature(value).parameters.values()
    if inspect.isclass(value) and issubclass(value, nn.Module):
        parameters = list(parameters)[:-2]  # Flax adds `parent` and `name`.
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


def test_the_reference_lists_every_public_signature():
    """Programs depend on these: a signature may be added to, but not otherwise changed."""
    documented = re.findall(
        r"^\| `([\w.]+\(.*\))` \|", (CHECKOUT / "docs/api.md").read_text("utf-8"), re.M
    )
    assert sorted(documented) == sorted(f"{name}{signature(value)}" for name, value in public())


@pytest.mark.parametrize("name", [name for name, value in public() if ">>>" in value.__doc__])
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


@pytest.mark.parametrize("page", PAGES)
def test_the_docs_code_runs(page, tmp_path, monkeypatch, no_figures):
    text, names = (CHECKOUT / page).read_text("utf-8"), {}
    monkeypatch.chdir(tmp_path)
    for table in re.findall(r"```csv\n(.*?)```", text, re.S):
        Path("norms.csv").write_text(table, "utf-8")
    for block in re.findall(r"```python\n(.*?)```", text, re.S):
        if file := re.match(r"# (\w+\.py)\n", block):
            Path(file[1]).write_text(block, "utf-8")
        exec(block, names)
    assert "featjax" in str(names.values())
    assert "get_config" not in names or names["get_config"]("smoke").seeds == 2


def test_imports_point_down():
    rank = {name: row for row, names in enumerate(LAYERS) for name in names}
    package = CHECKOUT / "featjax"
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        own = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("featjax"):
                for other in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert rank[other] >= rank[own], f"{path} imports {other}"
