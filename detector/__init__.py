"""Models, label filter, losses, trainer and evaluation."""
