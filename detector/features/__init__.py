"""Frozen backbone features of augmented views, and their cache."""
