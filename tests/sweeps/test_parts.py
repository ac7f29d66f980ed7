"""A sweep's chunks, as its grid changes."""

import numpy as np
import pytest
import xarray as xr

import featjax
from featjax.sweeps import engine
from featjax.sweeps.parts import Manifest


def test_any_history_of_grids_gives_each_cell_its_own_value(tmp_path):
    """Grids come in any order, are left half done, and lose or damage their chunks."""
    rng = np.random.default_rng(0)
    calls = []

    def work(cells):
        calls.extend(zip(*cells.values(), strict=True))
        return {"value": 100 * cells["a"] + 10 * cells["b"] + cells["c"]}

    for trial in range(12):
        manifest = Manifest(tmp_path / str(trial))
        inherited = 0
        for _ in range(6):
            axes = {name: rng.permutation(4)[: rng.integers(2, 5)] for name in "abc"}
            job = engine.Job(axes, work, int(rng.integers(1, 5)))
            parts = manifest.begin(job.contents, {}, job.chunk_size)
            cells = np.concatenate([chunk.cells for chunk in parts.chunks])
            assert sorted(cells) == list(range(job.grid.size))
            inherited += len(parts.inherited)
            if rng.random() < 0.3:
                engine.store(job, parts, parts.own[::2], None)
                continue
            missing = np.sum(~parts.finished_cells())
            if parts.inherited:
                (parts.folder / parts.inherited[0].name).write_bytes(b"")
                missing += len(parts.inherited[0].cells)
            calls.clear()
            value = engine.execute(job, parts).value
            xr.testing.assert_equal(value, 100 * value.a + 10 * value.b + value.c)
            assert len(calls) == len(set(calls)) == missing
        assert inherited


def test_a_batch_of_seeds_is_labelled_as_single_cells_are():
    calls = []

    def cell(rule, seed):
        calls.append(seed)
        seeds = xr.DataArray(seed[::-1], {"seed": seed[::-1]})
        return xr.Dataset(
            {"curve": xr.DataArray([1, 2], {"t": [0, 5]}) * seeds, "rule_size": len(rule)}
        )

    data = featjax.job(cell, {"rule": ["a", "bb"], "seed": [7, 3]}, batch="seed").run()
    assert calls == [[7, 3]] * 2 and data.curve.dims == ("rule", "seed", "t")
    assert data.curve.sel(rule="a", t=5).values.tolist() == [14, 6]
    assert data.rule_size.values.tolist() == [[1, 1], [2, 2]]


@pytest.mark.parametrize(
    "result",
    [np.ones(2), xr.DataArray([1, 2], dims="seed"), xr.DataArray([1, 2], {"seed": [0, 1]})],
)
def test_a_batch_without_its_labels_is_refused(result):
    with pytest.raises(ValueError, match=r"DataArray|labelled by the seed"):
        featjax.job(lambda seed: result, {"seed": [7, 3]}, batch="seed").run()
