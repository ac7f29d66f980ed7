"""Models that run in PyTorch, against calling them directly. Skipped without PyTorch."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import featjax
from featjax import cli, datasets, models

torch, transformers = map(pytest.importorskip, ["torch", "transformers"])
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
VISION = SIZES | {"image_size": 32, "patch_size": 16}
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
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))

    def forward(self, x):
        return self.body(x).mean((2, 3))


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


def control(model):
    from featjax.probes.torch_control import untrained

    return untrained(model, 0)


def test_the_control_keeps_nothing_trained_or_there_is_none():
    timm = pytest.importorskip("timm")
    from torchvision.models import resnet18
    from torchvision.ops import FrozenBatchNorm2d

    vit = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=1, num_classes=2)
    frozen = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), FrozenBatchNorm2d(4))
    inside = torch.nn.Sequential(transformers.ViTModel(transformers.ViTConfig(**VISION)))
    inside[0].pooler = None
    for model in vit, frozen, inside, resnet18(num_classes=3):
        for values in model.state_dict().values():
            values += 100 * values.is_floating_point()
        fresh = control(model)
        assert max(x.abs().max() for x in fresh.state_dict().values()) < 10
    # torchvision's own initialiser is He's on the fan-out, and not that of the layer.
    assert fresh.conv1.weight.std().item() == pytest.approx((2 / 64 / 49) ** 0.5, rel=0.05)
    own = Net()
    own.place = torch.nn.Parameter(torch.arange(4.0))
    with pytest.warns(UserWarning, match="nothing initialises place"):
        assert control(own) is None


def probed(model, folder, layers, **options):
    """Each layer's saved activations."""
    found = featjax.probe(model, folder, layers=layers, save="out", **OPTIONS, **options)
    files = sorted(Path("out/trained").iterdir())
    return dict(zip(found.layer.values, (np.load(x)["activations"] for x in files), strict=True))


def with_processor(net):
    net.eval().save_pretrained("net")
    transformers.ViTImageProcessor(size=32, image_mean=MEAN, image_std=STD).save_pretrained("net")
    return net


def class_and_mean(tokens, patches):
    return torch.hstack([tokens[:, 0], tokens[:, patches].mean(1)]).detach()


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
def test_a_model_of_images_and_text_shows_its_vision_tower(kind, folder):
    config = getattr(transformers, f"{kind}Config")(text_config=SIZES, vision_config=VISION)
    net = with_processor(getattr(transformers, f"{kind}Model")(config))
    found = probed("net", folder, None)
    tokens = net.vision_model(normalised(PIXELS), output_hidden_states=True).hidden_states[1]
    expected = class_and_mean(tokens, slice(1, None)) if kind == "CLIP" else tokens.mean(1).detach()
    np.testing.assert_allclose(found["vision_model.encoder.layers.0"], expected, atol=1e-4)
    assert not any("text" in name for name in found)


def test_a_masked_autoencoder_sees_every_patch(folder):
    net = with_processor(transformers.ViTMAEModel(transformers.ViTMAEConfig(**VISION)))
    found = probed(net, folder, "layernorm", preprocessing=models.Preprocessing(32, 32))
    assert net.config.mask_ratio == 0.75
    net.config.mask_ratio = 0.0
    expected = class_and_mean(net(normalised(PIXELS)).last_hidden_state, slice(1, None))
    np.testing.assert_allclose(found["layernorm"], expected, atol=1e-4)
    net.config.mask_ratio = 0.75
    with pytest.raises(ValueError, match="two ways"):
        featjax.probe(torch.nn.Sequential(net), folder, preprocessing=models.Preprocessing(32))
    with pytest.raises(ValueError, match="preprocessing="):
        featjax.probe(transformers.ViTMAEModel(net.config), folder)


def test_tokens_after_the_patches_and_a_processor_that_keeps_the_shape(folder):
    config = transformers.YolosConfig(**VISION | {"image_size": [32, 32]}, num_detection_tokens=5)
    net = transformers.YolosModel(config).eval()
    net.save_pretrained("net")
    sides = {"shortest_edge": 32, "longest_edge": 64}
    transformers.YolosImageProcessor(size=sides).save_pretrained("net")
    Image.fromarray(np.pad(PIXELS[0], ((0, 0), (8, 8), (0, 0)))).save("images/0.png")
    expected = class_and_mean(net(normalised(PIXELS)).last_hidden_state, slice(1, 5))
    np.testing.assert_allclose(probed("net", folder, "layernorm")["layernorm"], expected, atol=1e-4)


def test_each_call_and_each_tensor_has_a_name(folder):
    class Both(torch.nn.Module):
        def forward(self, x):
            return {"low": x.amin((2, 3)), "high": x.amax((2, 3))}

    class One(torch.nn.Module):
        def forward(self, x):
            return {"out": x}

    twice = torch.nn.Conv2d(3, 3, 1)

    class Twice(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.step, self.one, self.both = twice, One(), Both()

        def forward(self, x):
            return self.both(self.one(self.step(self.step(x)))["out"])["low"]

    own = models.Preprocessing(32, 32)
    found = probed(Twice(), folder, ["step", "one", "both:high", "logits"], preprocessing=own)
    first, second = (
        x.detach() for x in (twice(normalised(PIXELS)), twice(twice(normalised(PIXELS))))
    )
    expected = {"step#1": first.mean((2, 3)), "step#2": second.mean((2, 3))}
    expected |= {"one": second.mean((2, 3)), "both:high": second.amax((2, 3))}
    expected["logits"] = second.amin((2, 3))
    assert list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-5)


def test_a_variant_of_resnet_with_a_flat_config_runs_in_timm(folder):
    net = pytest.importorskip("timm").create_model("resnetblur18", num_classes=2).eval()
    Path("net").mkdir()
    safetensors.numpy.save_file(
        {k: x.numpy() for k, x in net.state_dict().items()}, "net/model.safetensors"
    )
    config = {"architecture": "resnetblur18", "num_classes": 2, "input_size": [3, 32, 32]}
    config |= {"crop_pct": 1.0, "interpolation": "bicubic", "mean": [0.5] * 3, "std": [0.1] * 3}
    Path("net/config.json").write_text(json.dumps(config))
    found = probed("net", folder, "logits", untrained=False)["logits"]
    np.testing.assert_allclose(found, net(normalised(PIXELS, 0.5, 0.1)).detach(), 1e-4, 1e-4)


def test_sharded_weights_run_in_transformers(folder):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    net = transformers.ResNetForImageClassification(config).eval()
    net.save_pretrained("net", max_shard_size="1KB")
    transformers.ViTImageProcessor(size=32, image_mean=MEAN, image_std=STD).save_pretrained("net")
    assert not Path("net/model.safetensors").exists()
    expected = net(normalised(PIXELS)).logits.detach()
    np.testing.assert_allclose(probed("net", folder, "logits")["logits"], expected, atol=1e-5)


WORDS = ["cat", "polar bear", "dog", "bear cat dog"]


def language_model(causal):
    from tokenizers import Tokenizer, pre_tokenizers, processors
    from tokenizers.models import WordLevel

    names = ["[UNK]", "[S]", "a", "cat", "polar", "bear", "dog", "."]
    coder = Tokenizer(WordLevel({x: i for i, x in enumerate(names)}, "[UNK]"))
    coder.pre_tokenizer = pre_tokenizers.Whitespace()
    if causal:
        sizes = {"n_positions": 12, "n_embd": 8, "n_layer": 1, "n_head": 2}
        config = transformers.GPT2Config(vocab_size=8, bos_token_id=1, eos_token_id=1, **sizes)
    else:
        config = transformers.BertConfig(vocab_size=8, max_position_embeddings=12, **SIZES)
        coder.post_processor = processors.TemplateProcessing("[S] $A", special_tokens=[("[S]", 1)])
    net = transformers.AutoModel.from_config(config).eval()
    net.save_pretrained("net")
    special = {"unk_token": "[UNK]", "bos_token": "[S]"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=coder, **special).save_pretrained("net")
    each = (torch.tensor([[*map(names.index, f"[S] a {x} .".split())]]) for x in WORDS)
    return [net(ids).last_hidden_state[0].detach().numpy() for ids in each]


@pytest.mark.parametrize(
    ("causal", "tokens", "pooled"),
    [
        (False, "mean", lambda x: x[2:-1].mean(0)),
        (False, "first", lambda x: x[0]),
        (False, "all", lambda x: x.mean(0)),
        (True, "last", lambda x: x[-2]),
    ],
)
def test_texts_are_pooled_as_if_each_were_alone(causal, tokens, pooled, folder):
    states = language_model(causal)
    found = probed("net", WORDS, None, template="a {} .", tokens=tokens)
    assert list(found) == ["embeddings", "block_1"]
    np.testing.assert_allclose(found["block_1"], list(map(pooled, states)), atol=1e-5)
    (fresh,) = featjax.read("out/untrained/02_block_1.npz")
    assert fresh.stimuli == WORDS and not np.allclose(fresh.values, found["block_1"], atol=0.01)


def test_the_command_takes_a_file_of_texts_and_names_mistakes(folder, capsys):
    language_model(causal=True)
    Path("words.txt").write_text("\r\n\r\n".join(WORDS), "utf-16")
    cli.main(["probe", "net", "words.txt", "--template=a {}"])
    assert featjax.read("probe/trained/01_embeddings.npz")[0].stimuli == WORDS
    for texts, options, message in [
        (WORDS, {"tokens": "first"}, "cannot see the text"),
        (WORDS, {"template": "a"}, "one {}"),
        ([*WORDS, "owl"], {}, "cannot spell 'owl'"),
        ([*WORDS, "cat " * 12], {}, "13 tokens"),
        (folder, {}, "no preprocessing for images"),
    ]:
        with pytest.raises(ValueError, match=message):
            featjax.probe("net", texts, **options)


def test_a_folder_of_transformers_with_its_own_preprocessing(folder):
    net = with_processor(transformers.ViTModel(transformers.ViTConfig(**VISION)))
    module = transformers.ViTModel.from_pretrained("net")
    featjax.probe(module, folder, layers=["layernorm"], save="out", **OPTIONS)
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


def test_a_bare_word_is_spelt_as_it_is_after_a_space(folder):
    from tokenizers import Tokenizer, pre_tokenizers
    from tokenizers.models import WordLevel

    language_model(causal=True)
    names = ["[UNK]", "[S]", "a", "Ġa", "cat", "Ġcat", "dog", "Ġdog"]
    coder = Tokenizer(WordLevel({x: i for i, x in enumerate(names)}, "[UNK]"))
    coder.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=coder, bos_token="[S]").save_pretrained(
        "net"
    )
    net = transformers.AutoModel.from_pretrained("net")
    expected = (net.wte.weight[[3, 5, 7]] + net.wpe.weight[1]).detach()
    found = probed("net", ["a", "cat", "dog"], "embeddings")["embeddings"]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_gpu_would_not_round_to_tf32(folder):
    kinds, seen, net = (torch.backends.cuda.matmul, torch.backends.cudnn.conv), set(), Net()
    before = [x.fp32_precision for x in kinds]
    net.register_forward_pre_hook(lambda *_: seen.update(x.fp32_precision for x in kinds))
    featjax.probe(net, folder, size=28, **OPTIONS)
    assert seen == {"ieee"}
    assert [x.fp32_precision for x in kinds] == before != ["ieee"] * 2


@pytest.mark.parametrize(("free", "place"), [(20e9, "cuda"), (0.5e9, "cpu")])
def test_a_model_goes_to_a_gpu_only_if_there_is_room(free, place, monkeypatch):
    from featjax.probes import torch_loading

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free, 80e9))
    assert torch_loading._device_for(Net()) == place


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("resnet18d", {}),
        ("regnetx_002", {}),
        ("convnext_atto", {}),
        ("vit_small_patch14_dinov2", {"img_size": 32, "depth": 2}),
    ],
)
def test_every_block_of_a_control_changes_its_input(name, options):
    fresh, changes = control(pytest.importorskip("timm").create_model(name, **options)).eval(), []

    def note(_, inputs, output):
        if inputs[0].shape == output.shape:
            changes.append(((output - inputs[0]).norm() / output.norm()).item())

    for block in fresh.modules():
        if type(block).__name__.endswith(("Block", "Bottleneck", "PreActBasic")):
            block.register_forward_hook(note)
    with torch.no_grad():
        fresh(normalised(PIXELS[:2]))
    assert min(changes) > 1e-3
    assert all(x.abs().max() > 1e-3 for k, x in fresh.named_parameters() if k.endswith("weight"))


def test_a_convolution_that_starts_at_zero_is_drawn_afresh():
    class Quiet(Net):
        def init_weights(self):
            torch.nn.init.zeros_(self.body[0].weight)

    assert control(Quiet()).body[0].weight.std() > 0.05


def save_with_words(config, template=None, **special):
    from tokenizers import Tokenizer, pre_tokenizers, processors
    from tokenizers.models import WordLevel

    names = ["[UNK]", "[S]", "a", "cat", "polar", "bear", "dog", "[E]"]
    coder = Tokenizer(WordLevel({x: i for i, x in enumerate(names)}, "[UNK]"))
    coder.pre_tokenizer = pre_tokenizers.Whitespace()
    if template:
        marks = [("[S]", 1), ("[E]", 7)]
        coder.post_processor = processors.TemplateProcessing(template, special_tokens=marks)
    net = transformers.AutoModel.from_config(config).eval()
    net.save_pretrained("net")
    transformers.PreTrainedTokenizerFast(tokenizer_object=coder, **special).save_pretrained("net")
    return net, [[*map(names.index, x.split())] for x in WORDS]


@pytest.mark.parametrize(("bos", "start"), [(1, 1), (None, 7)])
def test_a_causal_model_is_found_by_running_it_and_gets_a_start(bos, start, folder):
    sizes = {"vocab_size": 8, "hidden_size": 8, "n_layer": 1, "n_head": 2}
    net, each = save_with_words(transformers.BloomConfig(bos_token_id=bos, eos_token_id=7, **sizes))
    states = [net(torch.tensor([[start, *x]])).last_hidden_state[0].detach() for x in each]
    found = probed("net", WORDS, None)["block_1"]
    np.testing.assert_allclose(found, [x[1:].mean(0).numpy() for x in states], atol=1e-5)
    with pytest.raises(ValueError, match="cannot see the text"):
        featjax.probe("net", WORDS, tokens="first")
    module = transformers.AutoModel.from_pretrained("net")
    assert featjax.probe(module, WORDS, untrained=False).attrs["commit"] == "unknown"


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
def test_a_model_of_images_and_text_gives_its_own_text_embedding(kind, folder):
    text = SIZES | {"vocab_size": 8, "max_position_embeddings": 6, "pad_token_id": 7}
    text |= {"bos_token_id": 1, "eos_token_id": 7}
    config = getattr(transformers, f"{kind}Config")(text_config=text, vision_config=VISION)
    net, each = save_with_words(config, "[S] $A [E]", pad_token="[E]")
    ids = torch.tensor([[1, *x, *[7] * (5 - len(x))] for x in each])
    expected = net.get_text_features(ids)
    expected = getattr(expected, "pooler_output", expected).detach()
    np.testing.assert_allclose(probed("net", WORDS, None)["text_embedding"], expected, atol=1e-5)
    if kind == "CLIP":
        with pytest.raises(ValueError, match="cannot see the text"):
            featjax.probe("net", WORDS, tokens="first")


def test_a_tokenizer_without_offsets(folder):
    config = transformers.T5Config(vocab_size=384, d_model=8, d_kv=4, d_ff=8, num_layers=1)
    net, coder = transformers.T5Model(config).eval(), transformers.ByT5Tokenizer()
    for each in net, coder:
        each.save_pretrained("net")
    states = (net.encoder(**coder(f"a {x}.", return_tensors="pt"))[0][0].detach() for x in WORDS)
    found = probed("net", WORDS, None, template="a {}.")["block_1"]
    np.testing.assert_allclose(found, [x[2:-2].mean(0).numpy() for x in states], atol=1e-5)
