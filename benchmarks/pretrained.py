"""ImageNet-pretrained ResNet-50 in featjax against PyTorch. Needs `peers`, and downloads 100 MB.

python -m benchmarks.pretrained
"""

import numpy as np
import safetensors.torch
import torch
import torchvision
from huggingface_hub import hf_hub_download

from featjax.datasets import Trifeature
from featjax.models import ResNet50, load_pytorch
from featjax.training import Network

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def main() -> None:
    path = hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")
    images = Trifeature().images(1)[::123]
    ours = Network(ResNet50(), load_pytorch(ResNet50(), path), MEAN, STD).logits(images)

    peer = torchvision.models.resnet50().eval()
    peer.load_state_dict(safetensors.torch.load_file(path))
    with torch.no_grad():
        x = torch.tensor((images / 255 - MEAN) / STD, dtype=torch.float32).permute(0, 3, 1, 2)
        theirs = peer(x).numpy()
    print(f"{len(images)} images; logits up to {np.abs(theirs).max():.1f}")
    print(f"largest difference {np.abs(ours - theirs).max():.1e}")
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


if __name__ == "__main__":
    main()
