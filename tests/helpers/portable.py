"""Helpers that import only `detector`, so that its tests run without the app's dependencies."""

import sys
import time

from detector.data import synthetic

# Prefix of a command line that runs the command as two distributed ranks.
TWO_RANKS = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2", "--no-python"]


def write_scenes(directory, count):
    """Write `count` synthetic images to `directory`, and return their ground-truth marks by file name."""
    directory.mkdir(parents=True, exist_ok=True)
    ground_truth = {}
    for seed in range(count):
        name = f"{seed:02}.jpg"
        image, marks = synthetic.generate_scene(seed)
        image.save(directory / name, quality=92)
        ground_truth[name] = marks
    return ground_truth


def wait_until(condition, timeout=20):
    """Poll `condition` and return its first truthy result. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still {result!r} after {timeout} s"
        time.sleep(0.1)
    return result
