"""What the experiments on deep linear networks share."""
