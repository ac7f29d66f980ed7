"""A function over a grid: chunks, threads, progress and resumption."""
