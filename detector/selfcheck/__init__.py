"""`python -m detector.selfcheck`: verifies and times the kernel, and trains a model, without the app or a database."""
