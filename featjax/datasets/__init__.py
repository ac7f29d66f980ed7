"""Tasks to learn, people's trials, images and texts."""

from featjax.datasets.binary import BinaryFeatures, binary_features
from featjax.datasets.catalogue import image_dataset
from featjax.datasets.folder import ImageFolder, read_images
from featjax.datasets.images import Images, Split
from featjax.datasets.navon import Navon
from featjax.datasets.reading import read_task
from featjax.datasets.splits import FeatureDataset
from featjax.datasets.task import Task
from featjax.datasets.texts import Texts, read_texts
from featjax.datasets.trees import hierarchy, is_papers_task
from featjax.datasets.trials import Trials, read_trials
from featjax.datasets.trifeature import Trifeature

__all__ = [
    "BinaryFeatures",
    "FeatureDataset",
    "ImageFolder",
    "Images",
    "Navon",
    "Split",
    "Task",
    "Texts",
    "Trials",
    "Trifeature",
    "binary_features",
    "hierarchy",
    "image_dataset",
    "is_papers_task",
    "read_images",
    "read_task",
    "read_texts",
    "read_trials",
]
