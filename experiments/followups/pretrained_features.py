"""Shape, texture and colour in an ImageNet-trained ResNet-50, and in its untrained self.

python experiments/followups/pretrained_features.py

It needs the `peers` extra, and downloads `timm/resnet50.a1_in1k` from Hugging Face.
"""

import functools
from typing import Any

import numpy as np
import safetensors.torch
import torch
import torchvision
from huggingface_hub import hf_hub_download

import featjax

MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
DECODER = {"learning_rates": [1e-3, 1e-2, 1e-1], "weight_decays": [0, 1e-3], "epochs": 60}


@torch.inference_mode()
def stages(model: Any, normalise: bool, images: np.ndarray) -> dict[str, torch.Tensor]:
    """Each stage's output, averaged over space. The last is `post_pool`."""
    x = torch.from_numpy(images) / 255
    x = ((x - MEAN) / STD if normalise else x).permute(0, 3, 1, 2)
    x, layers = model.maxpool(model.relu(model.bn1(model.conv1(x)))), {}
    for name in ("layer1", "layer2", "layer3", "layer4"):
        x = getattr(model, name)(x)
        layers[name] = x.mean(dim=(2, 3))
    return layers


def main() -> None:
    for pretrained in (True, False):
        torch.manual_seed(0)
        model = torchvision.models.resnet50().eval()
        if pretrained:
            path = hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")
            model.load_state_dict(safetensors.torch.load_file(path))
        function = functools.partial(stages, model, pretrained)
        accuracy = featjax.probe(function, splits=3, renders=2, decoder=DECODER).held_out_accuracy
        print("pretrained" if pretrained else "untrained")
        for name in ("mean", "min", "max"):
            print(f"{name} over splits\n{getattr(accuracy, name)('split').to_pandas().round(3)}")


if __name__ == "__main__":
    main()
