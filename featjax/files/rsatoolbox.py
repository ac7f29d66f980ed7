"""rsatoolbox's HDF5 layout, for RDMs and datasets."""

import dataclasses
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import ArrayLike

from featjax.base import checks
from featjax.files import atomic
from featjax.files.arrays import Variables
from featjax.labelled import conversion, descriptors, matching
from featjax.labelled.values import Labelled

ENDINGS = (".h5", ".hdf5")
VARIABLES = ("dissimilarities", "measurements")


def read(path: Path, variables: Variables, names: str | bool | None) -> Labelled | None:
    """The file's RDMs or measurements; None if it is not rsatoolbox's."""
    bare_dataset = list(variables) == ["measurements"] and path.suffix.lower() in ENDINGS
    if not bare_dataset and not any("descriptors." in name for name in variables):
        return None
    return descriptors.from_rsatoolbox(path.stem, path, variables, names)


def write_rdms(
    path: str | os.PathLike[str],
    rdms: Mapping[str, ArrayLike],
    stimuli: Sequence[str] | None = None,
    measure: str = "unknown",
) -> None:
    """Writes a file that `rsatoolbox.rdm.load_rdm` and `featjax.read` open.

    Args:
      path: ending in .h5 or .hdf5.
      rdms: by name, each square or condensed, of the same stimuli. Named ones are aligned.
      stimuli: their names; by default the RDMs' own.
      measure: the name of the distance.
    """
    file = checks.path("path", path)
    checks.choice("ending of path", file.suffix, ENDINGS)
    atomic.write_bytes(file, rdms_file(rdms, stimuli, measure))


def rdms_file(rdms: Mapping[str, ArrayLike], stimuli: Sequence[str] | None, measure: str) -> bytes:
    """The content that `write_rdms` writes."""
    checks.instance("measure", measure, str, "text")
    if not isinstance(rdms, Mapping) or not rdms:
        raise checks.InputError("rdms must be a dict from names to RDMs, with at least one.")
    given = [conversion.as_labelled(f"rdms[{name!r}]", x, "distances") for name, x in rdms.items()]
    if any(source.shape or not source.is_rdm or source.count is None for source in given):
        raise checks.InputError("Each entry of rdms must be one whole RDM.")
    if stimuli is not None:  # They name the stimuli of those that have no names, and set the order.
        order = Labelled("stimuli", "distances", given[0].values, stimuli)  # type: ignore[arg-type]
        given = [
            order,
            *(dataclasses.replace(x, stimuli=x.stimuli or order.stimuli) for x in given),
        ]
    ordered = matching.align(given)
    vectors = [source.at(()) for source in ordered[-len(rdms) :]]
    stimuli = next((source.stimuli for source in ordered if source.stimuli), None)
    lists: dict[str, dict[str, Sequence[str]]] = {
        "descriptors": {},
        "rdm_descriptors": {"name": list(rdms)},
        "pattern_descriptors": {} if stimuli is None else {"stimulus": stimuli},
    }
    with h5py.File(content := io.BytesIO(), "w") as out:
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
        out["pattern_descriptors/index"] = np.arange(ordered[0].count or 0)
    return content.getvalue()
