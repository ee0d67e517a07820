"""From run records to comparisons and a verdict."""
