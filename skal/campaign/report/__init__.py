"""What a campaign can say about its labels, its people and its model."""
