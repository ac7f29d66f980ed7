"""RDMs in rsatoolbox's HDF5 layout."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from featjax import checks
from featjax.analysis.rdms import condensed, stimuli_in
from featjax.files import atomic

ENDINGS = (".h5", ".hdf5")


def write_rdms(
    path: str | os.PathLike[str],
    rdms: Mapping[str, Any],
    stimuli: Sequence[str] | None = None,
    measure: str = "unknown",
) -> None:
    """Writes a file that `rsatoolbox.rdm.load_rdm` and `read_representations` open.

    Args:
      path: ending in .h5 or .hdf5.
      rdms: by name, each square or condensed, of the same stimuli.
      stimuli: their names.
      measure: the name of the distance.
    """
    file = Path(path).expanduser()
    checks.choice("ending", file.suffix, ENDINGS)
    if not isinstance(rdms, Mapping) or not rdms:
        raise checks.InputError("rdms must be a dict from names to RDMs, with at least one.")
    vectors = [condensed(repr(name), values) for name, values in rdms.items()]
    counts = {stimuli_in(len(vector)) for vector in vectors}
    if len(counts) > 1 or None in counts or (stimuli is not None and {len(stimuli)} != counts):
        raise checks.InputError("The RDMs, and any names, must all be of the same stimuli.")
    lists: dict[str, dict[str, Sequence[str]]] = {
        "descriptors": {},
        "rdm_descriptors": {"name": list(rdms)},
        "pattern_descriptors": {} if stimuli is None else {"stimulus": stimuli},
    }
    with (
        atomic.replacing(file) as temporary,
        temporary.open("w+b") as raw,
        h5py.File(raw, "w") as out,
    ):
        out["dissimilarities"] = np.stack(vectors)
        out.attrs["dissimilarity_measure"] = measure
        for place, named in lists.items():
            group = out.create_group(place, track_order=True)  # Lifts the attributes' size limit.
            for key, values in named.items():
                names = [str(value) for value in values]
                if "".join(names).isascii():
                    group[key] = np.array(names, "S")
                else:  # rsatoolbox reads datasets as ASCII, but attributes as UTF-8.
                    group.attrs[key] = names
        out["rdm_descriptors/index"] = np.arange(len(vectors))
        out["pattern_descriptors/index"] = np.arange(counts.pop() or 0)
