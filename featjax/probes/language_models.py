"""Language models of transformers, with their tokens pooled into a row for each text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from featjax.base.checks import InputError
from featjax.models.hub import Files
from featjax.probes import torch_control, torch_loading
from featjax.probes.torch_loading import refusing
from featjax.probes.torch_models import evaluating, with_control
from featjax.probes.viewer import Request, Viewer
from featjax.training.network import chosen_layers


def of_files(files: Files, request: Request) -> Viewer:
    with refusing(f"{files.folder} holds no language model of transformers."):
        model = torch_loading.load(files, "AutoModel")
    return of_module(model, request)


def of_module(model: Any, request: Request) -> Viewer:
    name = type(model).__name__
    if not (torch_control.is_of_transformers(model) and model.name_or_path):
        raise InputError(
            f"This {name} has no tokenizer on file. Give a function from a list of texts to "
            "activations by name."
        )
    if model.main_input_name != "input_ids":
        raise InputError(f"A {name} is no language model, so it cannot be shown texts.")
    with refusing(f"{model.name_or_path} has no tokenizer, or cannot read its tokens."):
        reader = _Reader(model, request)
    reader.check(request.texts or ())

    def show(module: Any, texts: Sequence[str]) -> dict[str, torch.Tensor]:
        ids, real, weights = (torch.tensor(x, device=module.device) for x in reader(texts))
        with evaluating(module):
            output = _tower(module)(input_ids=ids, attention_mask=real, output_hidden_states=True)
            embedding = _text_embedding(module, output)
        states = {
            f"block_{i}" if i else "embeddings": x for i, x in enumerate(output.hidden_states)
        }
        known = {k: torch.einsum("nt,ntu->nu", weights, x.float()) for k, x in states.items()}
        if embedding is not None:
            known["text_embedding"] = embedding
        return {x: known[x] for x in chosen_layers(request.layers or ["all"], known, list(known))}

    viewer = with_control(model, show, reader.words, request.seed)
    return viewer._replace(about={**viewer.about, "tokens": reader.pooling})


def _text_embedding(model: Any, output: Any) -> torch.Tensor | None:
    """What a model such as CLIP matches with images. It pools its own tokens."""
    if not hasattr(model, "text_model") or getattr(output, "pooler_output", None) is None:
        return None
    return getattr(model, "text_projection", torch.nn.Identity())(output.pooler_output)


def _is_causal(model: Any, tokens: list[int]) -> bool:
    """Whether the first position is blind to what follows. Few models say so, so it is tried."""
    first = tokens[0]
    other = int(not tokens[0])
    ids = torch.tensor([[first, first, first], [first, other, other]], device=model.device)
    with evaluating(model):
        output = _tower(model)(input_ids=ids, attention_mask=ids * 0 + 1, output_hidden_states=True)
    a, b = output.hidden_states[-1][:, 0].float()
    return bool((a - b).abs().max() <= 1e-6 * a.abs().max())


def _tower(model: Any) -> Any:
    if hasattr(model, "text_model"):  # As in CLIP.
        return model.text_model
    return model.get_encoder() if model.config.is_encoder_decoder else model.base_model


class _Reader:
    """Turns texts into tokens, and says which of those are real and how much each weighs in the
    pool."""

    def __init__(self, model: Any, request: Request) -> None:
        import transformers

        load = transformers.AutoTokenizer.from_pretrained
        self._tokenizer = tokenizer = load(model.name_or_path, trust_remote_code=False)
        config = model.config.get_text_config()
        self._most = min(
            tokenizer.model_max_length, getattr(config, "max_position_embeddings", np.inf)
        )
        self.pooling = request.tokens or "mean"
        word = tokenizer("a", add_special_tokens=False).input_ids
        self._causal = _is_causal(model, word)
        # The first position of a model such as GPT-2 has huge activations, whatever its token.
        # Without a start token there, an RDM would mostly show which texts are one token long.
        bare = self._causal and tokenizer("a").input_ids[:1] == word[:1]
        self._start = [_start_token(tokenizer, config)] if bare else []
        # SigLIP was trained on texts of one length, and attends to their padding.
        self._length = int(self._most) if config.model_type.startswith("siglip") else None
        # To such a model a word is also another token after a space, and far rarer without one.
        plain = tokenizer.tokenize("a")
        spaced = tokenizer.tokenize(" a")
        self._before, _, self._after = request.template.partition("{}")
        if space := not self._before and plain != spaced and len(plain) == len(spaced):
            self._before = " "
        self.words = (
            type(tokenizer).__name__
            + (", after a start token" if bare else "")
            + (", with a space first" if space else "")
        )

    def _tokens(self, text: str) -> tuple[list[int], np.ndarray]:
        """The tokens of the filled template, and which of them spell the text."""
        before = self._before
        after = self._after
        filled = before + text + after
        if getattr(self._tokenizer, "is_fast", False):
            coded = self._tokenizer(filled, return_offsets_mapping=True, verbose=False)
            ids = coded.input_ids
            begins, ends = np.reshape(coded.offset_mapping, (-1, 2)).T
            is_text = (ends > len(before)) & (begins < len(before + text)) & (ends > begins)
        else:  # It gives no offsets, so the text is what the empty template lacks.
            ids, empty = (
                self._tokenizer(x, verbose=False).input_ids for x in (filled, before + after)
            )
            is_text = _inserted(ids, empty)
        return self._start + ids, np.pad(is_text, (len(self._start), 0))

    def check(self, texts: Sequence[str]) -> None:
        if self.pooling == "first" and self._causal:
            raise InputError("This model's first token cannot see the text. Pool by mean or last.")
        for text in texts:
            ids, is_text = self._tokens(text)
            if len(ids) > self._most:
                raise InputError(
                    f"{text[:40]!r}… has {len(ids):,} tokens, and the model takes {self._most:,}."
                )
            if not is_text.any() or self._tokenizer.unk_token_id in np.array(ids)[is_text]:
                raise InputError(f"The model's vocabulary cannot spell {text[:80]!r}.")

    def __call__(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        tokenized = list(map(self._tokens, texts))
        length = self._length or max(len(x) for x, _ in tokenized)
        ids, real, weights = np.zeros((3, len(tokenized), length), np.int64)
        real += bool(self._length)
        ids += self._tokenizer.pad_token_id or 0
        for row, (tokens, is_text) in enumerate(tokenized):
            places = {
                "mean": np.flatnonzero(is_text),
                "last": np.flatnonzero(is_text)[-1],
                "first": 0,
                "all": slice(len(self._start), len(tokens)),
            }
            ids[row, : len(tokens)] = tokens
            real[row, : len(tokens)] = 1
            weights[row, places[self.pooling]] = 1
        return ids, real, (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _start_token(tokenizer: Any, config: Any) -> int:
    """A model without one was trained on texts that follow an end token."""
    for name in "bos_token_id", "eos_token_id":
        for owner in tokenizer, config:
            for token in np.ravel([getattr(owner, name, None)]).tolist():
                if token is not None and token < config.vocab_size:
                    return token
    raise InputError("This model names no start or end token to put before a text.")


def _inserted(tokens: list[int], into: list[int]) -> np.ndarray:
    """Which of the tokens lie between the start and the end that they share with `into`."""

    def shared(a: list[int], b: list[int]) -> int:
        return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), len(b))

    start = shared(tokens, into)
    stop = len(tokens) - shared(tokens[::-1], into[start:][::-1])
    return np.isin(range(len(tokens)), range(start, stop))
