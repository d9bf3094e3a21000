"""Chooses the label type of each task and forecasts the accuracy that more labelling buys. Imports no torch."""
