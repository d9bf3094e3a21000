"""The application: command line, web server, dataset formats, and the worker that trains on the project's labels."""
