"""Tasks that the worker runs between training steps. None of them depends on the scheduler or the training session."""
