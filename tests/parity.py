"""Seeded inputs for the parity tests. Run with the `peers` extra, it records the peers' outputs.

python tests/parity.py
"""

import json
from pathlib import Path

import numpy as np

RECORD = Path(__file__).parent / "data/parity.json"
# AlexNet at 224 px and at a size that needs its adaptive pool; ResNet-50 at an odd and even size.
SIZES = {"alexnet": (224, 131), "resnet50": (66,)}


def weights(shapes):
    """A state dict that keeps activations near 1, with no value left at its default."""
    rng, state = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        noise = 2 * rng.random(shape, np.float32) - 1
        if len(shape) > 1:
            state[name] = noise * np.float32(np.sqrt(4 / np.prod(shape[1:])))
        else:
            state[name] = noise / 4 + name.endswith(("weight", "running_var"))
    return state


def images(size):
    return np.random.default_rng(size).standard_normal((2, size, size, 3), np.float32)


def sampled(values):
    flat = np.asarray(values, np.float64).ravel()
    return flat[np.sort(np.random.default_rng(0).permutation(len(flat))[:60])]


def patterns():
    rng = np.random.default_rng(0)
    a = rng.standard_normal((12, 7)) + 1
    return a, a[:, :5] + rng.standard_normal((12, 5)), rng.integers(0, 3, (2, 66)).astype(float)


def _pytorch(name):
    import torch
    import torchvision
    from torch import nn

    model = getattr(torchvision.models, name)(num_classes=7).eval()
    if name == "alexnet":
        head = model.classifier
        head[1], head[4], head[6] = nn.Linear(9216, 29), nn.Linear(29, 29), nn.Linear(29, 7)
        taps = {"pool3": model.features[12], "fc6": head[2], "fc7": head[5]}
    else:
        taps = {"pre_pool": model.layer4, "post_pool": model.avgpool}
    shapes = {key: list(x.shape) for key, x in model.state_dict().items() if x.ndim}
    model.load_state_dict({k: torch.tensor(x) for k, x in weights(shapes).items()}, strict=False)
    outputs = {}
    for size in SIZES[name]:
        found = outputs[size] = {}
        hooks = [
            module.register_forward_hook(lambda _, __, y, k=key, f=found: f.update({k: y.clone()}))
            for key, module in taps.items()
        ]
        with torch.no_grad():
            found["logits"] = model(torch.tensor(images(size)).permute(0, 3, 1, 2))
        for hook in hooks:
            hook.remove()
        for key, y in found.items():
            found[key] = [float(f"{x:.7g}") for x in sampled(y.movedim(1, -1))]
    return {"shapes": shapes, "outputs": outputs}


def _rsatoolbox():
    from rsatoolbox import data, rdm

    a, b, tied = patterns()
    methods = {"pearson": "corr", "spearman": "spearman", "rho_a": "rho-a", "tau_a": "tau-a"}
    pairs = {
        ours: [rdm.calc_rdm(data.Dataset(x), theirs) for x in (a, b)]
        for ours, theirs in {"correlation": "correlation", "sqeuclidean": "euclidean"}.items()
    } | {"tied": [rdm.RDMs(x[None]) for x in tied]}
    return {
        name: {ours: rdm.compare(*pair, theirs).item() for ours, theirs in methods.items()}
        for name, pair in pairs.items()
    }


if __name__ == "__main__":
    record = {name: _pytorch(name) for name in SIZES} | {"rsatoolbox": _rsatoolbox()}
    RECORD.write_text(json.dumps(record, separators=(",", ":")) + "\n")
