"""Models that run in PyTorch, against calling them directly. Skipped without PyTorch."""

import numpy as np
import pytest
from PIL import Image

import featjax
from featjax import datasets, models

torch = pytest.importorskip("torch")
RNG = np.random.default_rng(0)
PIXELS = RNG.integers(0, 256, (12, 32, 32, 3), np.uint8)
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
OPTIONS = {"decoder": {"epochs": 2}, "progress": False}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").mkdir()
    for i, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(f"images/{i}.png")
    return datasets.read_images("images")


def normalised(pixels, mean=MEAN, std=STD):
    return torch.tensor((pixels / 255 - mean) / std).permute(0, 3, 1, 2).float()


def saved(path):
    return featjax.read(f"out/{path}.npz")[0].values


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.place = nn.Parameter(torch.arange(4.0))
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))

    def forward(self, x):
        return self.body(x).mean((2, 3)) + self.place


def test_a_module_is_shown_in_eval_mode_and_left_as_it_was(folder):
    torch.manual_seed(0)
    net = Net()
    before = {name: x.clone() for name, x in net.state_dict().items()}
    found = featjax.probe(net, folder, size=28, save="out", **OPTIONS)
    assert found.layer.values.tolist() == ["body.0", "body.1", "body.2"]
    assert net.training and all(torch.equal(before[k], x) for k, x in net.state_dict().items())
    # The rectifier works in place, and must not reach back into this layer.
    expected = net.eval().body[:2](normalised(PIXELS[:, 2:30, 2:30])).mean((2, 3)).detach()
    np.testing.assert_allclose(saved("trained/02_body.1"), expected, atol=1e-5)
    assert not np.allclose(saved("untrained/02_body.1"), expected, atol=1e-3)


def test_the_control_keeps_no_trained_parameter():
    from featjax.probes import torch_models

    net = Net()
    fresh = torch_models._reset(net)
    assert not torch.equal(fresh.place, net.place)
    assert not torch.equal(fresh.body[0].weight, net.body[0].weight)


def test_a_folder_of_transformers_with_its_own_preprocessing(folder):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.ViTConfig(num_hidden_layers=1, image_size=32, patch_size=16, **sizes)
    net = transformers.ViTModel(config).eval()
    net.save_pretrained("vit")
    transformers.ViTImageProcessor(size=32, image_mean=MEAN, image_std=STD).save_pretrained("vit")
    featjax.probe("vit", folder, layers=["layernorm"], save="out", **OPTIONS)
    tokens = net(normalised(PIXELS)).last_hidden_state.detach().numpy()
    expected = np.c_[tokens[:, 0], tokens[:, 1:].mean(axis=1)]
    np.testing.assert_allclose(saved("trained/01_layernorm"), expected, atol=1e-4)


def test_a_pickle_is_refused_under_an_unsafe_pytorch(tmp_path, monkeypatch):
    torch.save({"weight": torch.ones(2)}, tmp_path / "net.pth")
    with pytest.raises(ValueError, match="does not fit"):
        models.load_pytorch(models.ResNet18(2), tmp_path / "net.pth", size=32)
    monkeypatch.setattr(torch, "__version__", "2.5.1+cpu")
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("it was unpickled"))
    with pytest.raises(ValueError, match=r"Upgrade to 2\.6"):
        models.load_pytorch(models.ResNet18(2), tmp_path / "net.pth", size=32)
