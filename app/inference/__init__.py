"""The inference process, which serves the page's interactive model requests."""
