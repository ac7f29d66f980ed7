"""The kernel computes what JAX does, or refuses."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from featjax import kernels
from featjax.kernels import online
from featjax.kernels.graph import UntranslatableError
from featjax.kernels.online import Inputs, Loop, Tables

pytestmark = [
    pytest.mark.newest,
    pytest.mark.skipif(not kernels.instruction_sets(), reason="needs the kernel"),
]
LANES = 64
RNG = np.random.default_rng(0)
EDGES = [0, -0.0, 1, -1, 0.5, 2, -3, 1e-30, 1e-5, -1e-5, 80, -80, 200, -200, 1e30, np.inf, -np.inf]
VALUES = np.r_[
    EDGES, np.nan, RNG.normal(size=6 * LANES - 18) * np.geomspace(1e-3, 30, 6 * LANES - 18)
]
VALUES = RNG.permutation(VALUES).reshape(LANES, 6)
PLAIN = RNG.normal(size=(LANES, 6))


def in_the_kernel(step, fixed, state, steps=1):
    """The last state and each step's results, by lane. The step's seed is its lane's number."""
    real = fixed.dtype
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), (fixed, state))
    like = Inputs(*one, row=None)
    with jax.enable_x64(real == np.float64):
        traced, (_, results) = jax.make_jaxpr(step, return_shape=True)(like)
    words = [online.packed(x, LANES, real).T[None].copy() for x in (fixed, state)]
    tables = Tables(online.packed((), 1, real))
    seeds = np.arange(LANES)[None, None]
    rows = np.zeros((1, steps), int)
    outputs = Loop(like, traced, real)(*words, tables, rows, 0, seeds, rows[0], report=True)
    by_lane = outputs[0].transpose(2, 0, 1)
    return online.unpacked(words[1][0].T, like.state), online.unpacked(by_lane, results)


def in_jax(step, fixed, state, steps=1):
    def one(fixed, state, seed):
        def body(state, number):
            return step(Inputs(fixed, state, None, None, seed, number))

        return lax.scan(body, state, np.arange(steps, dtype=np.int32))

    with jax.enable_x64(fixed.dtype == np.float64):
        return jax.device_get(jax.jit(jax.vmap(one))(fixed, state, np.arange(LANES, dtype="u4")))


def assert_agree(step, fixed, state, steps=1, close=2e-5, least=1e-36):
    ours, theirs = (run(step, fixed, state, steps) for run in (in_the_kernel, in_jax))
    for (path, a), b in zip(jax.tree.leaves_with_path(ours), jax.tree.leaves(theirs), strict=True):
        assert a.dtype == b.dtype
        if a.dtype.kind == "f":
            np.testing.assert_allclose(a, b, close, least, err_msg=str(path))
        else:
            np.testing.assert_array_equal(a, b, str(path))


@pytest.fixture(params=kernels.instruction_sets())
def instructions(request, monkeypatch):
    monkeypatch.setattr(kernels, "instruction_sets", lambda: [request.param])


@pytest.mark.parametrize("real", ["f4", "f8"])
def test_functions_agree_at_every_size_and_at_their_edges(real, instructions):
    def step(inputs):
        x = inputs.state
        y = x[::-1]
        unary = "exp expm1 log log1p tanh sqrt abs sign floor isfinite isnan negative square"
        binary = "maximum minimum divide less less_equal greater greater_equal equal not_equal"
        results = {name: getattr(jnp, name)(x) for name in unary.split()}
        results |= {name: getattr(jnp, name)(x, y) for name in binary.split()}
        results |= {"sigmoid": jax.nn.sigmoid(x), "relu": jax.nn.relu(x), "rsqrt": lax.rsqrt(x)}
        results |= {"cube": x**3, "inverse": x**-1, "clip": jnp.clip(x, -1, 2), "max": x.max()}
        results |= {"sin": jnp.sin(inputs.fixed), "cos": jnp.cos(inputs.fixed)}
        return x, results | {"pow": inputs.fixed ** jnp.array([0, 2, -3, 0.5, 1, -1.5])}

    close = {"f4": 5e-6, "f8": 1e-13}[real]
    assert_agree(step, PLAIN.astype(real), VALUES.astype(real), close=close)


def test_bessel_functions_and_random_numbers(instructions):
    def step(inputs):
        key = jax.random.wrap_key_data(jnp.stack([inputs.seed, inputs.number.astype("u4")]))
        first, second, third = jax.random.split(jax.random.fold_in(key, inputs.number + 7), 3)
        results = {"i0e": special.i0e(inputs.state), "i1e": special.i1e(inputs.state)}
        results |= {"bits": jax.random.bits(first, (2, 3)), "key": jax.random.key_data(third)}
        results |= {
            "normal": jax.random.normal(second, (99,)),
            "uniform": jax.random.uniform(third),
        }
        return inputs.state, results | {"coin": jax.random.bernoulli(first, 0.3, (4,))}

    sizes = np.geomspace(1e-6, 1e4, 6 * LANES).reshape(LANES, 6) * [1, 1, 1, 1, 1, -1]
    assert_agree(step, PLAIN.astype("f4"), sizes.astype("f4"), steps=3, least=1e-9)


def test_shapes_indices_and_control_flow():
    def step(inputs):
        x = inputs.state
        grid = x.reshape(2, 3)
        best = x.argmax()
        place = inputs.number - 2  # It is negative at first, and at last out of range.
        results = [
            jnp.einsum("bij,bkj->bki", x.reshape(2, 1, 3), jnp.tile(grid, (1, 2)).reshape(2, 2, 3)),
            jnp.einsum("ij,ik->kj", grid, grid[:, ::2]),
            jnp.pad(grid.T, [(1, 0), (0, 2)], constant_values=3.0),
            jnp.stack(jnp.split(x, 3), 1).cumsum(axis=1),
            [grid.prod(axis=0), grid.min(axis=1), (grid > 0).any(), (grid > 0).all(axis=0)],
            [best, grid.argmin(axis=0), x[best], grid[:, place], grid[place, best - 3]],
            [x.at[best].add(2.0), grid.at[:, place].set(x[:2]), grid.at[1, place].add(x[0])],
            lax.cond(x[0] > 0, jnp.exp, jnp.negative, x),
            lax.switch(place, [jnp.sin, jnp.abs, jnp.square], x),
            lax.scan(lambda total, row: (total + row * x[0], total), x[:3], grid),
            lax.fori_loop(0, 3, lambda i, z: jnp.tanh(z) * i + x, x),
            [jnp.maximum(place, 0) * 3, place.astype(float), x.astype(bool), jnp.eye(2) @ grid],
            jax.grad(lambda x: jax.nn.logsumexp(jax.nn.softplus(x) * jax.nn.leaky_relu(x)))(x),
        ]
        return jnp.sin(3 * x + inputs.fixed), results

    assert_agree(step, PLAIN.astype("f4"), PLAIN[::-1].astype("f4"), 7, 2e-3, 2e-3)


@pytest.mark.parametrize("seed", range(12))
def test_any_tangle_of_a_state_keeps_its_old_values_until_they_are_read(seed):
    def step(inputs):
        rng = np.random.default_rng(seed)
        values = [*inputs.state, *inputs.fixed[:3], 1.0, 0.0]
        operations = [
            jnp.add,
            jnp.subtract,
            jnp.multiply,
            jnp.multiply,
            lambda a, b: jnp.tanh(a) - b,
        ]
        for _ in range(25):
            a, b = (values[i] for i in rng.integers(len(values), size=2))
            values.append(operations[rng.integers(len(operations))](a, b))
        # Some of the new state is old state in another place, and some results are old state too.
        pool = [*inputs.state, *values[-12:]]
        chosen = jnp.stack([pool[i] for i in rng.integers(len(pool), size=10)])
        return chosen[:6], chosen[6:]

    assert_agree(step, PLAIN / 2, PLAIN[::-1] / 2, 3, 1e-9, 1e-9)


@pytest.mark.parametrize(
    "function",
    [
        jnp.sort,
        lambda x: x.astype(jnp.bfloat16).astype(float),
        lambda x: x.astype(int).astype(float),
        lambda x: lax.while_loop(lambda x: x[0] < 1, lambda x: x + 1, x),
        lambda x: lax.scan(lambda total, y: (total + y, total), 0.0, x, reverse=True)[1],
        lambda x: x[jnp.argsort(x)],
        lambda x: x.at[jnp.array([0, 0, 1])].add(1.0),
        lambda x: x + jax.random.normal(jax.random.key(0, impl="rbg")),
        lambda x: (jax.debug.print("{}", x), x)[1],
        lambda x: jnp.tanh(x[:, None] * jnp.arange(99_999)).sum(axis=1),
    ],
)
def test_what_it_lacks_is_refused(function):
    with pytest.raises(UntranslatableError):
        in_the_kernel(lambda inputs: (function(inputs.state), ()), *[PLAIN.astype("f4")] * 2)


def test_what_it_lacks_does_not_matter_if_it_is_not_needed():
    def step(inputs):
        jnp.sort(inputs.state)
        return inputs.state + 1, ()

    assert_agree(step, *[PLAIN.astype("f4")] * 2)
