"""Start the app: `python run_app.py [PROJECT] [--port N] [--no-worker] [--verbose]`."""

import sys

from app.cli.main import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
