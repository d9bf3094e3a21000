"""A set of strings in a temporary file, for jobs whose memory must not grow with the project."""

import sqlite3


class DiskSet:
    def __init__(self) -> None:
        self.add_count = 0  # number of calls of `add`, including those with a duplicate
        self._connection = sqlite3.connect("")
        self._connection.execute("CREATE TABLE members (value TEXT PRIMARY KEY) WITHOUT ROWID")

    def add(self, value: str) -> bool:
        """Add `value`, and return whether it is new."""
        self.add_count += 1
        return self._connection.execute("INSERT OR IGNORE INTO members VALUES (?)", (value,)).rowcount == 1

    def close(self) -> None:
        self._connection.close()
