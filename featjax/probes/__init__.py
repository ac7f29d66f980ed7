"""From networks and images to decodability and similarity."""
