"""The messages between the web process and a child, pickled over a `multiprocessing.connection` pipe.

The parent sends requests. The child replies with any number of PROGRESS messages and one RESULT or ERROR.
"""

import io
import pickle
import sys
from enum import Enum, auto
from typing import Any, NamedTuple


class ReplyType(Enum):
    PROGRESS = auto()  # the payload is the arguments of the parent's progress callback
    RESULT = auto()
    ERROR = auto()  # the payload is a UserError to raise in the parent


class Reply(NamedTuple):
    reply_type: ReplyType
    payload: Any


class _NonImportingUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module not in sys.modules:
            raise pickle.UnpicklingError(f"a reply contains {module}.{name}, but {module} is not imported")
        return super().find_class(module, name)


def decode_reply(data: bytes) -> Reply:
    """Unpickle a reply without importing any module, so that a stray tensor cannot load torch in the web process."""
    reply: Reply = _NonImportingUnpickler(io.BytesIO(data)).load()
    return reply
