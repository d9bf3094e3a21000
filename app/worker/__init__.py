"""The training process. It reads labels from the store and writes back pseudo-labels and metrics."""
