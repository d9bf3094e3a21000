"""One `DatasetReader` per format, listed in `registry`."""
