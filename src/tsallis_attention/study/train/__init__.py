"""Settings, a seed and packed images in; one run's record out. It needs only PyTorch and NumPy."""
