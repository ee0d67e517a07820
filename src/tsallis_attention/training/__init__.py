"""Settings, a seed and packed images in; one run's record out."""
