import os
import subprocess
import sys

import pytest

from detector.data.files import atomic_write

EXIT_DURING_WRITE = """
import os, sys
from pathlib import Path
from detector.data.files import atomic_write
with atomic_write(Path(sys.argv[1])) as path:
    path.write_text("incomplete")
    os._exit(0)
"""


def test_file_is_synced_before_it_replaces_target(tmp_path, monkeypatch):
    target = tmp_path / "model.pt"
    target.write_text("old")
    syncs = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: syncs.append((os.read(descriptor, 9), target.read_text())))
    with atomic_write(target) as path:
        path.write_text("new")
    assert syncs == [(b"new", "old")]
    assert target.read_text() == "new"


def test_failed_write_keeps_target_and_leaves_no_files(tmp_path):
    target = tmp_path / "model.pt"
    target.write_text("old")
    with pytest.raises(OSError, match="disk full"), atomic_write(target) as path:
        path.write_text("new")
        raise OSError("disk full")
    assert list(tmp_path.iterdir()) == [target]
    assert target.read_text() == "old"


def test_next_write_deletes_partial_output_of_dead_process(tmp_path):
    subprocess.run([sys.executable, "-c", EXIT_DURING_WRITE, tmp_path / "first.pt"], check=True)
    assert len(list(tmp_path.glob(".omnilabel-*/partial"))) == 1
    with atomic_write(tmp_path / "second.pt") as path:
        path.write_text("complete")
    assert list(tmp_path.iterdir()) == [tmp_path / "second.pt"]


def test_write_in_progress_survives_another_write_to_same_directory(tmp_path):
    with atomic_write(tmp_path / "outer") as outer_path:
        outer_path.write_text("outer")
        with atomic_write(tmp_path / "inner") as inner_path:
            inner_path.write_text("inner")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"outer": "outer", "inner": "inner"}
