"""Fits agents to subjects' trials, and compares them."""
