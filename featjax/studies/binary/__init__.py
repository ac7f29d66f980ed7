"""What the two Binary Features experiments share."""
