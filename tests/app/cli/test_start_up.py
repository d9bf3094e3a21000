import os
import signal
import subprocess
import sys

import pytest

from app.processes.spawn import ChildProcess

# Sends SIGINT when `module` is imported, from a finalizer, where Python prints the exception and continues.
INTERRUPT_SCRIPT = """
import signal, sys

class Interrupt:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, arguments: event == "import" and arguments[0] == {module!r} and Interrupt())
from app.cli.main import main
main(["run", "--port", "0", "--no-worker", "--sub-path", "?"])
"""


@pytest.mark.parametrize("module", ["typer", "gradio"])
def test_ctrl_c_during_imports_exits_without_traceback(module):
    process = subprocess.run([sys.executable, "-c", INTERRUPT_SCRIPT.format(module=module)], capture_output=True)
    assert (process.returncode, process.stderr) == (128 + signal.SIGINT, b"")


def test_ctrl_c_before_event_loop_starts_exits_without_warning(tmp_path):
    script = """
import signal, sys, uvicorn
from app.cli.main import main

def interrupt_before_loop(config, get_loop_factory=uvicorn.Config.get_loop_factory):
    signal.raise_signal(signal.SIGINT)
    return get_loop_factory(config)

signal.signal(signal.SIGINT, signal.default_int_handler)
uvicorn.Config.get_loop_factory = interrupt_before_loop
main(["run", sys.argv[1], "--port", "0", "--no-worker"])
"""
    process = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, timeout=120)
    assert (process.returncode, process.stderr) == (128 + signal.SIGINT, b"")


def test_child_is_outside_foreground_process_group(tmp_path):
    with ChildProcess("app.processes.job_main", tmp_path) as child:
        group_id = os.getpgid(child.pid)
        child.kill()
    assert group_id != os.getpgrp()
