"""Simulated labelling experiments."""
