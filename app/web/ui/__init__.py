"""The Gradio page and its forms."""
