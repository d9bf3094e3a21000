"""Data as earlier versions stored it. The images are generated and the labels are synthetic.

`NNNN.sql` and `project/` are one small project at each schema version. `0.1.0/` was written by that release and has an
instance of everything that it stores or publishes by name. Never edit or regenerate those files to make a test pass:
keep the stored name, or migrate it.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

FIXTURE_DIRECTORY = Path(__file__).parent
VERSIONS = sorted(path.stem for path in FIXTURE_DIRECTORY.glob("*.sql"))
RELEASE_DIRECTORY = FIXTURE_DIRECTORY / "0.1.0"


def restore_database(dump_path, project_directory):
    with closing(sqlite3.connect(project_directory / "omnilabel.sqlite")) as connection:
        connection.executescript(dump_path.read_text())
    return project_directory


def unpack_project(version, project_directory):
    shutil.copytree(FIXTURE_DIRECTORY / "project", project_directory)
    return restore_database(FIXTURE_DIRECTORY / f"{version}.sql", project_directory)


def unpack_release_project(project_directory):
    shutil.unpack_archive(RELEASE_DIRECTORY / "images.tar.xz", project_directory)
    return restore_database(RELEASE_DIRECTORY / "database.sql", project_directory)


def read_release_json(file_name):
    return json.loads((RELEASE_DIRECTORY / file_name).read_text())
