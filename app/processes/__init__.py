"""Child processes of the web server, the protocol between them, and their shared log. Nothing here imports torch."""
