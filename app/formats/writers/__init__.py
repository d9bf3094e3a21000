"""One `DatasetWriter` per format, listed in `registry`."""
