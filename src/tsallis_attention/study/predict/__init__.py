"""A trained model as one file, and classifying images with it."""
