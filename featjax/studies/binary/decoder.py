"""A logistic decoder with fixed settings, for binary labels."""

from dataclasses import dataclass

import numpy as np

from featjax.analysis import decoders


@dataclass(frozen=True)
class Decoder:
    """It learns from the full batch, from Glorot-uniform weights."""

    optimizer: str
    rate: float
    steps: int
    hidden: int = 0

    def accuracy(self, fit: decoders.Examples, test: decoders.Examples, seed: int) -> np.ndarray:
        """For each label set, after the last step. Nothing is selected on the test data."""
        recipe = decoders.Recipe(2, self.optimizer, self.hidden, batch_size=None, glorot=True)
        scored = [(test, np.ones((*test.y.shape, 1), bool))]
        start = decoders.initial_layers(recipe, fit.x.shape[1], seed)
        counts = decoders.fit(recipe, start, fit, scored, [self.rate], [0.0], [self.steps], seed)
        return counts.ravel() / len(test.x)
