"""The hybrid CNN-transformer."""
