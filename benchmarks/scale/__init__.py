"""Benchmarks of large projects, concurrent annotators, fault injection and distributed training."""
