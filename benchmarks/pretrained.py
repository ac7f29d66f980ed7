"""Pretrained models in featjax against their own libraries, from the image files to the logits.

python -m benchmarks.pretrained

It needs the `peers` extra, and downloads 700 MB.
"""

import tempfile
from pathlib import Path
from typing import Any

import matplotlib.cbook
import numpy as np
import sklearn.datasets
import timm
import torch
import torchvision
import transformers
from PIL import Image

from featjax.files.pictures import read_picture
from featjax.probes.any_model import viewer_of
from featjax.probes.viewer import Request

PHOTOS = [
    *sorted((Path(sklearn.datasets.__file__).parent / "images").glob("*.jpg")),
    Path(str(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))),
]


@torch.inference_mode()
def theirs(name: str, images: list[Any]) -> np.ndarray:
    if name.endswith(".pth"):
        model = torchvision.models.resnet18()
        model.load_state_dict(torch.load(name))
        transform = torchvision.models.ResNet18_Weights.IMAGENET1K_V1.transforms()
    elif name.startswith("timm/"):
        model = timm.create_model(f"hf-hub:{name}", pretrained=True)
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    else:
        # The native ResNets resize with Pillow. torchvision rounds some pixels otherwise.
        backend = "pil" if "resnet" in name else "torchvision"
        processor = transformers.AutoImageProcessor.from_pretrained(name, backend=backend)
        model = transformers.AutoModelForImageClassification.from_pretrained(name)
        return model(**processor(images, return_tensors="pt")).logits.numpy()
    return model.eval()(torch.stack(list(map(transform, images)))).numpy()


def ours(name: str, images: list[Image.Image]) -> np.ndarray:
    viewer = viewer_of(name, Request(["logits"], 0, 224, 0))
    assert viewer.cut
    return np.asarray(viewer.show(np.stack(list(map(viewer.cut, images))))["logits"])


def main() -> None:
    images = list(map(read_picture, PHOTOS))
    with tempfile.TemporaryDirectory() as folder:
        weights = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).state_dict()
        torch.save(weights, file := f"{folder}/torchvision.pth")
        names = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "microsoft/resnet-50"
        for name in (*names, file, "google/vit-base-patch16-224"):
            expected = theirs(name, images)
            difference = np.abs(ours(name, images) - expected).max()
            print(
                f"{Path(name).name}: logits to {np.abs(expected).max():.1f}, {difference:.1e} apart"
            )


if __name__ == "__main__":
    main()
