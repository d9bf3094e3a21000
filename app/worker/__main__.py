"""Entry point of the app's worker process: `python -P -m app.worker PROJECT`."""

import logging
import sys

from app.processes.child import init_child_process
from app.worker.status import WorkerLockedError, start_worker_status
from db.store import Store
from detector.data.errors import UserError

NICENESS = 19  # the lowest priority, so that training does not delay the page or inference

logger = logging.getLogger("app.worker")


def main() -> int:
    project = init_child_process("worker", NICENESS)
    try:
        store = Store(project)
        with start_worker_status(store) as status:
            # Importing torch takes seconds, during which the page should already show a status.
            from app.worker.scheduler import serve_selected_recipe

            serve_selected_recipe(store, status)
    except WorkerLockedError:  # the worker that holds the lock reports the status
        return 1
    except (UserError, OSError) as error:
        logger.exception("Training failed")
        print(f"Training failed: {error}", file=sys.stderr)
        return 1
    return 0  # the recipe has changed, and the supervisor starts a new worker


if __name__ == "__main__":
    sys.exit(main())
