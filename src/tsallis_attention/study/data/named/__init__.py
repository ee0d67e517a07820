"""The data sets that `data.source` can name. Each module lists its own in `DATA_SETS`."""
