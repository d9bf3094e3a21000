"""Accounts and per-author operations."""
