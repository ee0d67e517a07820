"""What every part of a study shares: its paths, its files and its errors."""
