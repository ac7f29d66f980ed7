"""Figure 3 of Song et al. (2024): one update of a linear network."""

import jax
import optax
import xarray as xr
from ml_collections import ConfigDict

import featjax
from featjax import models, rules
from featjax.base import checks
from featjax.training import measures, trainer

RULES = {"backprop": rules.backprop(), "predictive coding": rules.predictive_coding(512, 0.1)}
# From that figure's source data.
PUBLISHED_OUTPUT = {"backprop": (0.64, 0.80), "predictive coding": (0.8504, 0.9748)}
PUBLISHED_ALIGNMENT = xr.DataArray(
    [[0.909, 0.748, 0.601, 0.433, 0.270], [0.989, 0.948, 0.901, 0.870, 0.877]],
    {"song_rule": list(RULES), "song_depth": [2, 5, 10, 15, 25]},
)
_WIDTH, _RATE = 64, 0.001


def interference() -> xr.Dataset:
    """The outputs of a 1-1-2 network of ones, after learning y = (0, 1). The second was right."""
    model, task = models.dense_stack((1, 2), activation=None, bias=False), ([[1]], [[0, 1]])
    outputs = [
        featjax.fit(
            model,
            task,
            rule,
            optax.sgd(0.2),
            steps=1,
            weights=[[[1]], [[1], [1]]],
            snapshots=[1],
            stimuli=[[1]],
        ).activity_2.values.ravel()
        for rule in RULES.values()
    ]
    return xr.Dataset(
        {"song_output": (("song_rule", "song_unit"), outputs)}, {"song_rule": list(RULES)}
    )


def job(config: ConfigDict) -> featjax.Job:
    """Each seed has its own Xavier-uniform weights, and its own Gaussian input and target."""
    seeds, optimizer = checks.seeds(config.seeds, "song.seeds"), optax.sgd(_RATE)

    def cell(rule: str, depth: int) -> xr.DataArray:
        def alignment(seed: jax.Array) -> dict[str, jax.Array]:
            first, second = jax.random.split(jax.random.fold_in(jax.random.key(seed), depth))
            kernels = (3 / _WIDTH) ** 0.5 * jax.random.uniform(
                first, (depth, _WIDTH, _WIDTH), minval=-1
            )
            layers = [models.Layer({"kernel": w}, name=str(i)) for i, w in enumerate(kernels)]
            x, y = jax.random.normal(second, (2, 1, _WIDTH))
            learner = trainer.Learner(RULES[rule], seed, layers, optimizer_state=optimizer.init({}))
            return {
                "alignment": measures.of_next_update(learner, optimizer, rules.Batch(x, y))[
                    "target_alignment"
                ]
            }

        with jax.default_matmul_precision("highest"):
            return featjax.sweep(alignment, {"seed": seeds}, chunk_size=6).alignment

    depths = checks.integers("song.depths", config.depths, 2, 100)
    return featjax.job(cell, {"rule": list(RULES), "depth": depths})
