"""A user's function of texts, whose layers may still have a row for each token."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from featjax.base.checks import InputError
from featjax.probes.pooling import as_numbers

Layers = Mapping[str, Any]


class TextFunction:
    """Pools any (text, token, unit) layer. Its texts are then shown one at a time, since nothing
    says where a batch is padded.

    Args:
      function: from texts to layers by name.
      texts: all that it will be shown.
      tokens: how to pool. By default it is the mean; but layers of one fixed size are kept whole.
    """

    def __init__(
        self,
        function: Callable[[Sequence[str]], Layers],
        texts: Sequence[str],
        template: str,
        tokens: str | None,
    ) -> None:
        self._function = function
        self._texts = texts
        self._template = template
        self._asked = tokens

    def _raw(self, texts: Sequence[str]) -> Layers:
        return self._function([self._template.replace("{}", text) for text in texts])

    def _counts(self, text: str) -> list[int]:
        """The tokens of each layer that has any."""
        return [len(_unpadded(k, x)) for k, x in self._raw([text]).items() if np.ndim(x) == 3]

    @functools.cached_property
    def tokens(self) -> str | None:
        """How they are pooled; None if the layers are taken as they are."""
        shortest, longest = (pick(self._texts, key=len) for pick in (min, max))
        if not (counts := self._counts(shortest)):
            if self._asked:
                raise InputError("The function gives no (text, token, unit), so leave out tokens.")
            return None
        if counts == self._counts(longest) and self._asked != "first":
            if not self._asked:
                return None
            if counts == self._counts(f"{longest} {longest}"):
                raise InputError(
                    f"The function gives every text {counts[0]} tokens, so some may be padding. "
                    "Pad only to the batch's longest, or with zeros; or pool in the function."
                )
        way = self._asked or "mean"
        before, _, after = self._template.partition("{}")
        if (way == "mean" and before + after) or (way == "last" and after):
            raise InputError(
                "A function does not say which tokens are the template's. Give tokens='all', or "
                "pool in the function."
            )
        return way

    def __call__(self, texts: Sequence[str]) -> Layers:
        if self.tokens is None:
            return self._raw(texts)
        by_text = [self._raw([text]) for text in texts]
        return {name: np.stack([self._row(name, x[name]) for x in by_text]) for name in by_text[0]}

    def _row(self, name: str, values: Any) -> np.ndarray:
        if np.ndim(values) != 3:
            return as_numbers(name, values)[0]
        tokens = _unpadded(name, values)
        if self.tokens in ("first", "last"):
            return tokens[0 if self.tokens == "first" else -1]
        return tokens.mean(axis=0)


def _unpadded(name: str, values: Any) -> np.ndarray:
    """One text's (token, unit), without any rows of zeros at its ends."""
    tokens = as_numbers(name, values)[0]
    used = np.flatnonzero(tokens.any(axis=1))
    return tokens[used[0] : used[-1] + 1] if len(used) else tokens
