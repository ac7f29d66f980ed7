"""Tasks to learn."""

from featjax.datasets.reading import read_task
from featjax.datasets.task import Task
from featjax.datasets.trees import hierarchy

__all__ = ["Task", "hierarchy", "read_task"]
