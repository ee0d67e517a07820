"""Image files as people keep them. Training and prediction read them through this one path."""
