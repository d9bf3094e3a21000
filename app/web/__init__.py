"""The pages and their HTTP routes. Nothing here imports torch."""
