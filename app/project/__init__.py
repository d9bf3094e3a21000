"""Whole-project operations: status, export, backup, relinking and the sample project."""
