"""Dataset import and export.

`importer` and `exporter` are format-independent pipelines. Each format has a module in `readers`, in `writers` or in
both, and is listed in that package's `registry`.
"""
