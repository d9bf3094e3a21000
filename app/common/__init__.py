"""Helpers that every package of the app may use."""
