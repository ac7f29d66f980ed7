"""Executes the notebooks at `smoke` size, in a scratch folder. Usage: notebooks.py [OUTPUT_DIR]."""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nbclient
import nbformat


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
    for folder in sys.argv[1:]:
        nbformat.write(notebook, Path(folder, path.name))
    print(f"{path.name} runs", flush=True)


if __name__ == "__main__":
    paths = sorted((Path(__file__).parent.parent / "colab").glob("*.ipynb"), reverse=True)
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(execute, paths))
