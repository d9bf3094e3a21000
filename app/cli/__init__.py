"""The `omnilabel` command."""
