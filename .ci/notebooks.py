"""Installs a wheel as a notebook does, and executes the notebooks at `smoke` size.

Usage: notebooks.py WHEEL [OUTPUT_DIR], in an environment that has `colab.txt` and no featjax.
"""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nbclient
import nbformat


def first_cell(path: Path) -> nbformat.NotebookNode:
    return next(x for x in nbformat.read(path, as_version=4).cells if x.cell_type == "code")


def install(wheel: str, paths: list[Path]) -> None:
    assert len({first_cell(path).source for path in paths}) == 1, "the notebooks install unalike"
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(wheel, scratch)
        notebook = nbformat.v4.new_notebook(cells=[first_cell(paths[0])])
        nbclient.execute(notebook, cwd=scratch, timeout=900)
        imports = "import requests, featjax.experiment.runner, featjax.files.rows"
        strict = "-Werror", "-Wignore::DeprecationWarning"  # Python does not show those.
        subprocess.run([sys.executable, *strict, "-c", imports], cwd=scratch, check=True)
    for pin in Path(__file__).with_name("colab.txt").read_text().splitlines()[1:]:
        name, version = pin.split("==")
        assert importlib.metadata.version(name) == version, f"the install replaced Colab's {name}"
    print(*(f"{x} {importlib.metadata.version(x)}" for x in ("jax", "numpy")), sep=", ", flush=True)


def execute(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), f"{path} is stored with outputs"
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(FEATJAX_PRESET="smoke", FEATJAX_CACHE_DIR=scratch)
        os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=1"  # Compiles sooner.
        nbclient.execute(notebook, cwd=scratch, timeout=900)
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert any("image/png" in data for data in shown), f"{path} shows no figure"
    text = "".join(data.get("text/html", "") + data.get("text/plain", "") for data in shown)
    text += "".join(x.get("text", "") for cell in notebook.cells for x in cell.get("outputs", []))
    conclusions = "inconclusive", "scored trials", "γ = 0.59"
    assert any(words in text for words in conclusions), f"{path} shows no conclusions"
    for folder in sys.argv[2:]:
        nbformat.write(notebook, Path(folder, path.name))
    print(f"{path.name} runs", flush=True)


if __name__ == "__main__":
    paths = sorted((Path(__file__).parent.parent / "colab").glob("*.ipynb"), reverse=True)
    install(sys.argv[1], paths)
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(execute, paths))
