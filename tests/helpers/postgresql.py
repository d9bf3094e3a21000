"""A PostgreSQL server in a temporary directory, which listens only on a Unix socket in that directory."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

# PostgreSQL refuses to run as root.
PROCESS_OWNER = {"user": "nobody", "group": 65534} if os.geteuid() == 0 else {}


def find_executable(name):
    """Return the path of a PostgreSQL program. Debian installs them outside PATH."""
    return shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))


class PostgreSQL:
    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="postgresql-"))
        if PROCESS_OWNER:
            shutil.chown(self.directory, **PROCESS_OWNER)
        self._run_program(
            "initdb", "--username=omnilabel", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.directory)

    def start(self):
        options = f"-k {self.directory} -c listen_addresses=''"
        self._run_program("pg_ctl", "start", "--log", self.directory / "log", "--options", options)

    def crash(self):
        """Stop the server without a clean shutdown."""
        self._run_program("pg_ctl", "stop", "--mode", "immediate")

    def new_database(self):
        """Create an empty database, and return its URL."""
        name = f"project_{uuid.uuid4().hex}"
        host = str(self.directory)
        with psycopg.connect(host=host, user="omnilabel", dbname="postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql://omnilabel@/{name}?host={host}"

    def _run_program(self, name, *options):
        command = [find_executable(name), "--pgdata", self.directory / "data", *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=self.directory, **PROCESS_OWNER)
