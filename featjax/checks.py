"""`InputError`, where version 0.1 had it."""

from featjax.base.checks import InputError

__all__ = ["InputError"]
