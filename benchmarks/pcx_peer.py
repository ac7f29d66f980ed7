"""Predictive coding in PCX, for `benchmarks.families`. PCX needs its own, older JAX.

python pcx_peer.py PROBLEM.npz

It reads the batches and the initial weights, and writes back the trained weights and the seconds.
"""

import sys
import time
from typing import Any

import jax
import numpy as np
import optax
import pcx.functional as pxf
import pcx.nn as pxnn
import pcx.predictive_coding as pxc
import pcx.utils as pxu

PROBLEM = dict(np.load(sys.argv[1]))
CACHED = {"clear_params": pxc.VodeParam.Cache}
EACH = pxu.M(pxc.VodeParam | pxc.VodeParam.Cache).to((None, 0))
HIDDEN, WEIGHTS = pxu.M_hasnot(pxc.VodeParam, frozen=True), pxu.M(pxnn.LayerParam)


class Network(pxc.EnergyModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = [pxnn.Linear(*PROBLEM[name].shape[::-1]) for name in ("w1", "w2")]
        for layer, name in zip(self.layers, ("w1", "w2"), strict=True):
            layer.nn.weight.set(jax.numpy.asarray(PROBLEM[name]))
            layer.nn.bias.set(0 * layer.nn.bias.get())
        self.vodes = [pxc.Vode(), pxc.Vode()]
        self.vodes[-1].h.frozen = True

    def __call__(self, x: Any, y: Any) -> Any:
        self.vodes[1](self.layers[1](self.vodes[0](jax.numpy.tanh(self.layers[0](x)))))
        if y is not None:
            self.vodes[-1].set("h", y)
        return self.vodes[-1].get("u")


@pxf.vmap(EACH, in_axes=(0, 0), out_axes=0)
def forward(x: Any, y: Any, *, model: Network) -> Any:
    return model(x, y)


@pxf.vmap(EACH, in_axes=(0,), out_axes=None, axis_name="batch")
def energy(x: Any, *, model: Network) -> Any:
    model(x, None)
    return jax.lax.psum(model.energy(), "batch")


def learn(x: Any, y: Any, *, model: Network, weights: Any, hidden: Any) -> None:
    def settle(_: Any, x: Any, *, model: Network, hidden: Any) -> Any:
        with pxu.step(model, **CACHED):
            _, gradients = pxf.value_and_grad(HIDDEN.to([False, True]))(energy)(x, model=model)
        hidden.step(model, gradients["model"])
        return x, None

    with pxu.step(model, (pxc.STATUS.INIT, None), **CACHED):
        forward(x, y, model=model)
    hidden.init(HIDDEN(model))
    pxf.scan(settle, xs=jax.numpy.arange(int(PROBLEM["settling"])))(x, model=model, hidden=hidden)
    hidden.clear()
    with pxu.step(model, **CACHED):
        _, gradients = pxf.value_and_grad(WEIGHTS.to([False, True]))(energy)(x, model=model)
    weights.step(model, gradients["model"], scale_by=1 / len(x))


@pxf.jit()
def train(x: Any, y: Any, **state: Any) -> None:
    """All batches in one compiled loop, which is faster than a call for each."""

    def one(i: Any, x: Any, y: Any, **state: Any) -> Any:
        learn(x[i], y[i], **state)
        return (x, y), None

    pxf.scan(one, xs=jax.numpy.arange(len(x)))(x, y, **state)


def adam() -> Any:
    return optax.adam(float(PROBLEM["rate"]))


def descent() -> Any:
    return optax.sgd(float(PROBLEM["dt"]))


def main() -> None:
    (x, y), model = jax.device_put((PROBLEM["x"], PROBLEM["y"])), Network()
    with pxu.step(model, (pxc.STATUS.INIT, None), **CACHED):
        forward(x[0], y[0], model=model)
    state = {
        "model": model,
        "weights": pxu.Optim(adam, WEIGHTS(model)),
        "hidden": pxu.Optim(descent),
    }
    train(x, y, **state)
    trained, seconds = np.array(model.layers[0].nn.weight.get()), []
    for _ in range(4):
        began = time.perf_counter()
        train(x, y, **state)
        jax.block_until_ready(model.layers[0].nn.weight.get())
        seconds.append(time.perf_counter() - began)
    np.savez(sys.argv[1], w1=trained, seconds=np.median(seconds[1:]))


if __name__ == "__main__":
    main()
