"""Tasks to learn."""

from featjax.datasets.binary import BinaryFeatures, binary_features
from featjax.datasets.reading import read_task
from featjax.datasets.task import Task
from featjax.datasets.trees import hierarchy

__all__ = ["BinaryFeatures", "Task", "binary_features", "hierarchy", "read_task"]
