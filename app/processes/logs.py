"""The project's rotating log file, which all of its processes write to."""

import functools
import logging
import re
import sys
import threading
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from types import TracebackType

from filelock import FileLock

from db.store import is_project

MAX_LOG_BYTES = 2 << 20
BACKUP_COUNT = 3
LOCK_TIMEOUT_SECONDS = 1
# Libraries stay at WARNING even with --verbose: below it they log SQL parameters and request headers.
PROJECT_LOGGERS = ("app", "db", "detector")
# Exception messages can quote credentials. Each pattern's group is the text that precedes the secret.
SECRET_PATTERNS = [
    re.compile(r"(://[^\s/:@]*:)\S+(?=@)"),
    re.compile(r"(\bbearer\s+)[^\s'\"]+", re.IGNORECASE),
    re.compile(r"""((?:password|token|cookie)['"]?\s*[=:]\s*)(?:'[^'\n]*'|"[^"\n]*"|[^\s&]+)""", re.IGNORECASE),
    re.compile(r"(\[parameters: ).*(?=\])"),  # SQLAlchemy
    re.compile(r"(\binput_value=).*(?=, input_type=)"),  # pydantic
]

_uncaught_logger = logging.getLogger("app.uncaught")


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        for pattern in SECRET_PATTERNS:
            text = pattern.sub(r"\1***", text)
        return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)  # terminal escapes


class _ProjectFileHandler(RotatingFileHandler):
    """Opens the file under a lock for each record, so that any process may rotate it. Drops a record on I/O errors."""

    def __init__(self, project: Path) -> None:
        path = get_log_path(project)
        super().__init__(path, "a", MAX_LOG_BYTES, BACKUP_COUNT, "utf-8", delay=True, errors="backslashreplace")
        self._project = project
        self._lock_path = path.with_suffix(".lock")

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # includes the lock's timeout
            if not is_project(self._project):  # a command that fails must not leave a directory behind
                return
            self._lock_path.parent.mkdir(exist_ok=True)
            with FileLock(self._lock_path, timeout=LOCK_TIMEOUT_SECONDS):
                super().emit(record)
                stream, self.stream = self.stream, None
                if stream:
                    stream.close()

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


def get_log_path(project: Path) -> Path:
    return project / "logs" / "omnilabel.log"


def is_verbose() -> bool:
    return logging.getLogger("app").level == logging.DEBUG


def configure_logging(role: str, project: Path, verbose: bool = False) -> None:
    """Send this process's log records and uncaught exceptions to the log file of `project`, tagged with `role`.

    With `verbose`, include DEBUG records and copy the log to stderr. Otherwise stderr gets only uvicorn's records.
    """

    def is_shown_on_stderr(record: logging.LogRecord) -> bool:
        if record.name == _uncaught_logger.name:
            return False  # the default exception hooks print it
        return verbose or record.name.startswith("uvicorn")

    root_logger = logging.getLogger()
    for previous_handler in list(root_logger.handlers):
        if isinstance(previous_handler.formatter, _RedactingFormatter):
            root_logger.removeHandler(previous_handler)

    stderr_handler = logging.StreamHandler()
    stderr_handler.addFilter(is_shown_on_stderr)
    formatter = _RedactingFormatter(f"%(asctime)s %(levelname)s {role}[%(process)d] %(name)s: %(message)s")
    for handler in (_ProjectFileHandler(project.resolve()), stderr_handler):
        handler.setFormatter(formatter)
        root_logger.addHandler(handler)
    for name in PROJECT_LOGGERS:
        logging.getLogger(name).setLevel(logging.DEBUG if verbose else logging.INFO)
    _install_exception_hooks()


@functools.cache
def _install_exception_hooks() -> None:
    """Log uncaught exceptions of every thread, then pass them to the previous hooks. Runs once per process."""
    previous_hook, previous_thread_hook = sys.excepthook, threading.excepthook

    def log_exception(error_type: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        _uncaught_logger.critical("Uncaught exception", exc_info=error)
        previous_hook(error_type, error, traceback)

    def log_thread_exception(arguments: threading.ExceptHookArgs) -> None:
        _uncaught_logger.error("Uncaught exception in a thread", exc_info=arguments.exc_value)
        previous_thread_hook(arguments)

    sys.excepthook = log_exception
    threading.excepthook = log_thread_exception
