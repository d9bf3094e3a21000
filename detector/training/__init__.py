"""Student-teacher training: batch sampling, targets, losses, the optimizer and the trainer."""
