"""`python -m featjax` is the `featjax` command."""

from featjax.cli import main

main()
