"""The workloads of `featjax check --benchmark`, and how they are timed."""

import functools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from threadpoolctl import threadpool_limits

import featjax
from featjax import datasets, models, rules
from featjax.base import devices, machine
from featjax.training import Recipe, epochs, network, tracing

_COMPILED = "/jax/core/compile/backend_compile_duration"


class TimedWork(NamedTuple):
    """Something to time.

    Attributes:
      operations: the multiplications and additions in its matrix products.
      run: does the work, waits for it, and returns the name of the back end.
      devices: how many devices it uses; None for all.
    """

    name: str
    operations: float
    run: Callable[[], str]
    devices: int | None = None


class Timing(NamedTuple):
    backend: str
    compile_seconds: float
    seconds: float


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(action())
    return time.perf_counter() - start


def timing(workload: TimedWork) -> Timing:
    """Times a workload. If the first run compiles anything, a second one is timed."""
    compiling: list[float] = []

    def listen(event: str, duration_secs: float, **_: object) -> None:
        compiling.extend([duration_secs] if event == _COMPILED else [])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        start = time.perf_counter()
        backend = workload.run()
        first = time.perf_counter() - start
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    return Timing(backend, sum(compiling), seconds(workload.run) if compiling else first)


def matmul_rate(size: int = 1024) -> float:
    """The best float32 operations a second in large products, on one accelerator or on all of a
    CPU's cores. On a CPU it is the better of XLA's rate and that of a BLAS on each core."""
    side = size * (4 if devices.on_cpu() else 8)
    product = functools.partial(
        jax.jit(lambda a: jnp.matmul(a, a, precision="highest")), jnp.ones((side, side))
    )
    rate = 2 * side**3 / min(seconds(product) for _ in range(3))
    if not devices.on_cpu():
        return rate

    def multiply(matrix: np.ndarray) -> None:
        out = np.empty_like(matrix)
        for _ in range(8):
            np.matmul(matrix, matrix, out=out)

    matrices = [np.ones((size, size), np.float32) for _ in range(machine.cores())]
    with threadpool_limits(1), ThreadPoolExecutor(len(matrices)) as pool:
        blas = min(seconds(lambda: list(pool.map(multiply, matrices))) for _ in range(3))
    return max(rate, len(matrices) * 8 * 2 * size**3 / blas)


def papers_grid(epochs: int = 10_000) -> TimedWork:
    """The 77 x 161 rules of Cao et al., with the error recorded every 10 epochs."""
    task = datasets.hierarchy()
    gamma = np.union1d(np.linspace(-1.5, 1.5, 76).round(2), [0])
    magnitudes = np.geomspace(1e-5, 0.8, 80)
    eta = np.concatenate([-magnitudes[::-1], [0], magnitudes])
    networks = len(gamma) * len(eta)
    return TimedWork(
        f"The paper's grid: {networks:,} networks, {epochs:,} epochs",
        6.0 * task.targets.size * 32 * networks * epochs,
        lambda: rules.simulate(task, gamma, eta, epochs=epochs, record=["error"]).backend,
    )


def online_grid(rates: int = 256, seeds: int = 64, trials: int = 10_000) -> TimedWork:
    """Backpropagation in networks of 12 inputs, 32 rectifiers and 4 outputs, on shared trials."""
    x, y = np.split(np.random.default_rng(0).normal(size=(32, 16)), [12], axis=1)
    run = functools.partial(
        featjax.fit,
        models.dense_stack((32, 4), jax.nn.relu),
        (x, y),
        rules.backprop(),
        optax.sgd,
        learning_rate=np.geomspace(1e-4, 1e-2, rates),
        seeds=seeds,
        steps=trials,
        record_every=trials,
        batch_size=1,
        shuffle=False,
    )
    # No error is carried back to the inputs.
    operations = (4.0 * 12 * 32 + 6 * 32 * 4) * rates * seeds * trials
    name = f"Online learning: {rates * seeds:,} networks, {trials:,} trials"
    return TimedWork(name, operations, lambda: run().backend)


def alexnet_steps(batch: int = 64) -> TimedWork:
    """Adam steps of the paper's AlexNet. An accelerator makes ten in a call, as training does."""
    model = models.AlexNet(7)
    steps = 1 if devices.on_cpu() else 10
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (steps, batch, 224, 224, 3), np.uint8)
    stack = epochs.ImageSet(devices.resident(pixels), rng.integers(7, size=(steps, batch)))
    variables = network.initial_variables(model, 0, pixels.shape[1:])
    state = epochs.initial_state(model, variables, Recipe(), pixels[0])
    sides = {"conv1": 55, "conv2": 27, "conv3": 13, "conv4": 13, "conv5": 13}
    forward = {
        name: 2.0 * layer["kernel"].size * sides.get(name, 1) ** 2
        for name, layer in state.params.items()
    }

    static: tracing.Static[Any] = tracing.Static(model, key=model)

    def run() -> str:
        nonlocal state
        with jax.default_matmul_precision("float32"):
            state, _ = epochs.train_steps(static, state, stack, (0.5, 0.2))
        jax.block_until_ready(state)
        return "JAX"

    operations = (3 * sum(forward.values()) - forward["conv1"]) * batch * steps
    name = f"AlexNet at 224 px: {steps} step{'s' * (steps > 1)} of {batch} images"
    return TimedWork(name, operations, run, devices=1)


WORKLOADS = papers_grid, online_grid, alexnet_steps
