"""What a run shows: claims, figures and the page."""
