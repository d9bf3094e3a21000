"""Labels, the queue, review, audits, held-out sets and class merges."""
