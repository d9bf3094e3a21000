"""Entry point of a job process: `python -P -m app.processes.job_main PROJECT`."""

from app.formats.importer import pipeline  # noqa: F401 (preloaded while the process waits for its job)
from app.processes.jobs import run_job

if __name__ == "__main__":
    run_job()
