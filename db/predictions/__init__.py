"""Model output: pseudo-labels, disagreements and masks."""
