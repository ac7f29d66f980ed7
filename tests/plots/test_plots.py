import io

import matplotlib
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

from featjax import plots

VALUES = xr.DataArray(
    np.arange(18.0).reshape(2, 3, 3),
    {"gamma": [0, 1], "eta": [-1, 0, 1], "seed": range(3)},
    name="lag",
)


def test_each_draws_in_the_given_axes_with_the_given_colours_and_labels():
    figure = Figure()
    a, b, c, d = figure.subplots(1, 4)
    assert plots.curves(VALUES, "eta", ax=a, cmap="gray", ylabel="mine") is a
    np.testing.assert_array_equal(a.lines[1].get_ydata(), [10, 13, 16])
    assert a.get_ylabel() == "mine" and len(set(a.lines[1].get_color()[:3])) == 1
    plots.rdm([1, 2, 3], ax=b, cmap=matplotlib.colormaps["magma"], labels=["$a$", "b", "c"])
    assert b.images[0].get_array()[2].tolist() == [2, 3, 0] and b.images[0].cmap.name == "magma"
    assert b.get_yticklabels()[0].get_text() == r"\$a\$"
    plots.rule_map(VALUES, ax=c, cmap="bone", labels={"gamma": "feedback"})
    assert (c.collections[0].cmap.name, c.get_xlabel()) == ("bone", "feedback")
    assert plots.rule_map(VALUES, ax=d).figure is figure
    np.testing.assert_array_equal(d.collections[0].get_array(), VALUES.mean("seed").T)


def test_curves_refuse_to_average_a_dimension_unasked():
    with pytest.raises(ValueError, match="curves are over x, hue and seed"):
        plots.curves(VALUES.expand_dims(layer=2))


@pytest.mark.parametrize("value", ["$1 to $5", "$x^$"])
def test_x_values_stay_text(value):
    ax = plots.curves(VALUES.assign_coords(eta=["a", value, "c"]), "eta")
    ax.figure.savefig(io.BytesIO())
    assert ax.get_xticklabels()[1].get_text() == value.replace("$", r"\$")


def test_unordered_conditions_are_points_with_every_seed():
    ax = plots.curves(VALUES.assign_coords(eta=["a", "b", "c"]), "eta")
    assert {line.get_linestyle() for line in ax.lines} == {"None"}
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), [10, 13, 16])
    assert ax.lines[0].get_xdata()[0] < ax.lines[1].get_xdata()[0] < 0.5
    bars, dots = ax.collections[2:]
    np.testing.assert_allclose(bars.get_segments()[0][:, 1], 10 + np.array([-2.484, 2.484]), 1e-3)
    np.testing.assert_array_equal(dots.get_offsets()[:, 1], VALUES[1].values.ravel())
