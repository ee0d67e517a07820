"""The single training run as the unit that is kept: its store, and the workers that make it."""
