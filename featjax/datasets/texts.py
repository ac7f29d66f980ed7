"""Words or sentences to show a language model, with any labels."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field

from featjax.base import checks
from featjax.base.checks import InputError
from featjax.datasets.folder import labels_by_name, labels_layout, require_one_each
from featjax.files import sources
from featjax.files.rows import read_lines
from featjax.labelled.names import tidy


@dataclass(frozen=True, repr=False)
class Texts:
    """What `read_texts` returns. Each text is its own name.

    Attributes:
      labels: each feature's value in each text.
      groups: texts that share one of these stay on one side of every split.
    """

    names: list[str]
    labels: dict[str, list[str]] = field(default_factory=dict)
    groups: list[str] | None = None

    def __post_init__(self) -> None:
        texts = checked_texts(
            "names", checks.instance("names", self.names, list, "a list of texts")
        )
        require_one_each("names", len(texts), self.labels, self.groups)

    def __repr__(self) -> str:
        labelled = f"labelled by {checks.listing(self.labels)}" if self.labels else "with no labels"
        return f"{len(self.names):,} texts ({checks.listing(self.names, 3)}), {labelled}"


def checked_texts(name: str, texts: Collection[object]) -> list[str]:
    if len(texts) < 3 or not all(isinstance(text, str) and text.strip() for text in texts):
        raise InputError(f"{name} must be three texts or more, and none of them empty.")
    return list(map(str, texts))


def read_texts(
    file: str | os.PathLike[str],
    labels: str | os.PathLike[str] | None = None,
    *,
    separator: str | None = None,
    encoding: str | None = None,
    names: str | None = None,
    groups: str | bool | None = None,
    sheet: str | None = None,
) -> Texts:
    """A `.txt` file with a word or a sentence on each line, and no header.

    `labels` is a table with a column of the texts. The other options are those of `read_images`.
    """
    path = sources.file_and_names(checks.path("file", file))[0]
    layout = labels_layout(names, groups, separator=separator, encoding=encoding, sheet=sheet)
    if path.suffix.lower() != ".txt":
        raise InputError(f"Put the texts in a .txt file, one to a line. Give {path} as the labels.")
    texts = list(map(tidy, read_lines(path, sources.TABLE_LIMIT, encoding)))
    if len(texts) < 3:
        raise InputError(f"{path} has {len(texts)} lines, and at least three are needed.")
    return Texts(texts, *labels_by_name(labels, texts, layout, groups, "text", path))
