import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from helpers import resumed

import featjax
from featjax.sweeps import engine
from featjax.sweeps.grid import axis


@pytest.mark.parametrize("chunk_size", [None, 1, 4, 100])
def test_sweep_labels_any_function(chunk_size):
    def function(a, n):
        return {"sum": a + n, "powers": a ** jnp.arange(3)}

    grid = {"a": np.linspace(0.1, 0.5, 5), "n": [3, 1, 2]}
    options = {"dims": {"powers": ["power"]}, "coords": {"power": [0, 1, 2]}}
    table = featjax.sweep(function, grid, **options, chunk_size=chunk_size)
    xr.testing.assert_allclose(table["sum"], table.a + table.n)
    assert table.powers.sel(a=0.3, n=1, power=2) == pytest.approx(0.09)


def test_sweep_follows_the_callers_precision():
    with jax.enable_x64(True):
        assert featjax.sweep(lambda x: 1 + x, {"x": [1e-12]}).value.item() == 1 + 1e-12


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({}, {}, "at least one axis"),
        ({"x": []}, {}, "empty"),
        ({"x": [1]}, {"dims": {"value": ["extra"]}}, "does not fit"),
        ({"value": [1]}, {}, "twice"),
        ({name: range(10_000) for name in "abcd"}, {}, "of memory"),
    ],
)
def test_bad_sweeps(grid, options, message):
    with pytest.raises(ValueError, match=message):
        featjax.sweep(lambda **cell: sum(cell.values()), grid, **options)


def test_axis_rounds_only_noise():
    assert 0.3 in axis("x", jnp.linspace(-1, 1, 21))
    assert 0.0 in axis("x", np.arange(-1, 1, 0.1))
    np.testing.assert_array_equal(axis("x", [1e-300, 1 / 3, 1e5]), [1e-300, 1 / 3, 1e5])
    np.testing.assert_array_equal(axis("x", [1e-30, 1e-20, 0.1]), [1e-30, 1e-20, 0.1])


def test_resuming_repeats_only_missing_or_damaged_chunks(tmp_path):
    seen = []

    def work(cells):
        seen.extend(cells["x"].tolist())
        return {"square": cells["x"] ** 2}

    whole = resumed(engine.Job({"x": range(10)}, work, 3), tmp_path)
    missing, cut, flipped, _ = sorted(tmp_path.glob("*.npz"))
    missing.unlink()
    cut.write_bytes(cut.read_bytes()[:-30])
    flipped.write_bytes(
        flipped.read_bytes().replace(np.int64(49).tobytes(), np.int64(50).tobytes())
    )
    seen.clear()
    # Another machine would choose another chunk size; the stored one wins.
    again = resumed(engine.Job({"x": range(10)}, work, 5), tmp_path)
    assert sorted(seen) == list(range(9))
    xr.testing.assert_identical(again, whole)
    np.testing.assert_array_equal(whole.square, np.arange(10) ** 2)


@pytest.mark.newest
def test_chunks_are_sized_by_the_programs_memory_not_its_outputs():
    def sized(width):
        def cell(a):
            x = jnp.sin(a + jnp.arange(width * width, dtype=float).reshape(width, width))
            return jnp.sum(jnp.tanh(x @ x) @ x)

        return featjax.job(cell, {"a": range(512)}, jit=True).chunk_size

    assert sized(4) == 64 and 4 * 1000**2 * sized(1000) < 32e6
    with pytest.raises(ValueError, match=r"One cell of this sweep needs about .*TB"):
        featjax.sweep(
            lambda a: jnp.sort(jnp.sin(a + jnp.ones((10**6, 10**6)).cumsum(1)))[0, 0], {"a": [1]}
        )
