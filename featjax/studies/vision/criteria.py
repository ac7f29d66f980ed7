"""What the vision experiments' claims share."""

import numpy as np
import xarray as xr

# An accuracy above this has no room to be enhanced.
CEILING = 0.99
# The paper's order of Trifeature's features, from the most decodable.
ORDER = ("color", "shape", "texture")
# "Substantially" different accuracies are this far apart, and "about equal" ones are closer.
SUBSTANTIAL = 0.1


def figure(data: xr.Dataset, alexnet: str, resnet50: str) -> str:
    """The paper's figure for this run's architecture; a user's model is held to AlexNet's."""
    return f"Fig. {resnet50 if data.attrs['architecture'] == 'resnet50' else alexnet}"


def size_of(differences: xr.DataArray) -> xr.DataArray:
    """With the sign that makes their mean positive. Absolute values would count noise as a gap."""
    return differences * np.copysign(1, differences.mean().item())
