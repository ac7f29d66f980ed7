"""The commands that work on files rather than on a run. Each module has a `main(options)`."""
