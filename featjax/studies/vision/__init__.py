"""What the vision experiments share."""
