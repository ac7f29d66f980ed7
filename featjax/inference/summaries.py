"""A subject's recordings as a short vector, in which their unit and their zero play no part."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from featjax.inference.observation import Recorded, Timetable

MOST_SLOTS = 20
_MOST_COMPONENTS = 8
# Real and simulated recordings both get this much noise, as a share of their SD. It hides what only
# the library has, such as the size of its steps, which clean data would otherwise be judged by.
_DITHER = 0.03


def standardise(values: np.ndarray) -> np.ndarray:
    """Each (time, value) recording with mean 0 and SD 1; all 0 if it is constant."""
    size = np.abs(values).max(axis=(-2, -1), keepdims=True)
    values = values / np.where(size > 0, size, 1)
    centred = values - values.mean(axis=(-2, -1), keepdims=True)
    spread = centred.std(axis=(-2, -1), keepdims=True)
    return (centred / np.where(spread > 10 * np.finfo(values.dtype).eps, spread, np.inf)).astype(
        "f4"
    )


def components(
    rdms: Float[np.ndarray, "recording time pair"],
) -> Float[np.ndarray, "pair component"]:
    """The mean over pairs, and the principal components that stand out from the rest."""
    rows = standardise(rdms)[:, :: max(rdms.shape[1] // 4, 1)].reshape(-1, rdms.shape[2])
    rows = rows - rows.mean(axis=1, keepdims=True)
    variances, vectors = np.linalg.eigh((rows.T @ rows).astype(float))
    count = np.clip(np.sum(variances > 4 * np.median(variances)), 2, _MOST_COMPONENTS - 1)
    count = len(vectors) - 1 if len(vectors) <= _MOST_COMPONENTS else count
    return np.column_stack(
        [np.full(len(vectors), len(vectors) ** -0.5), vectors[:, -count:]]
    ).astype("f4")


@functools.lru_cache(maxsize=64)
def _to_slots(times: int, slots: int) -> Float[np.ndarray, "slot time"]:
    """Averages neighbouring times, or interpolates between them."""
    if times <= slots:
        places = np.linspace(0, times - 1, slots)[:, None]
        return np.maximum(1 - np.abs(places - np.arange(times)), 0).astype("f4")
    member = np.arange(times) * slots // times == np.arange(slots)[:, None]
    return (member / member.sum(axis=1, keepdims=True)).astype("f4")


class Summary(NamedTuple):
    """Every subject's vector has the same length, whatever their times.

    Attributes:
      slots: for each kind of recording, how many points stand for its times.
      basis: (pair, component), for RDMs.
    """

    slots: Mapping[str, int]
    basis: np.ndarray

    def __call__(
        self, recorded: Recorded, design: Timetable, rng: np.random.Generator
    ) -> Float[np.ndarray, "recording feature"]:
        count = len(next(iter(recorded.values())))
        features = []
        times = dict(design.times)
        about = [[design.end or 0, np.log(np.mean(design.trials or 1))]]
        for kind, slots in self.slots.items():
            if kind not in recorded:
                width = self.basis.shape[1] + 3 if kind == "rdms" else 1
                features.append(np.zeros((count, slots * width + 1), "f4"))
                about.append([0] * (slots + 1))
                continue
            y = standardise(recorded[kind]) + _DITHER * rng.standard_normal(
                recorded[kind].shape, "f4"
            )
            roughness = np.log(np.mean(np.diff(y, axis=1) ** 2, axis=(1, 2)))[:, None]
            to_slots = _to_slots(y.shape[1], slots)
            courses = to_slots @ (self._of_rdms(y) if kind == "rdms" else y)
            features += [courses.reshape(count, -1), roughness]
            about.append([*to_slots @ times[kind], np.log(y.shape[1])])
        return np.hstack([*features, np.tile(np.concatenate(about), (count, 1))], dtype="f4")

    def _of_rdms(self, y: np.ndarray) -> np.ndarray:
        """The components. What they leave is particular to a network, so only its size is kept, and
        how much of it lasts to the next time and throughout."""
        inside = y @ self.basis
        left = y - inside @ self.basis.T
        others = left, np.roll(left, 1, axis=1), left.mean(axis=1, keepdims=True)
        products = np.stack([np.mean(left * x, axis=-1) for x in others], axis=-1)
        return np.concatenate([inside, np.arcsinh(products / _DITHER**2)], axis=-1)
