"""Users' own activations, RDMs and labels in files."""
