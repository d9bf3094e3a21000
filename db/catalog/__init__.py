"""Images and classes."""
