"""`resolve`, where version 0.1's scripts found it."""

from featjax.experiment.configuration import get_config, resolve

__all__ = ["get_config", "resolve"]
