"""The `featjax` command, a file for each of its commands, and the absl launchers' main."""

from featjax.cli.program import launch, main

__all__ = ["launch", "main"]
