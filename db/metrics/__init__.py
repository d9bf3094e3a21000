"""Labelling time, the accuracy curve and planning statistics."""
