"""Options, plugins and test order for the whole suite."""

import sys

from hypothesis import settings

from detector.device import disable_malloc_trim

SLOWEST_FILES = ("test_whole_loop.py", "test_build.py", "test_auto_size.py", "test_recipes.py", "test_worker.py")

# GPU machines run tests/detector on an older Python, which cannot parse `app` and `db`.
pytest_plugins = ["tests.helpers.project_fixtures"] if sys.version_info >= (3, 14) else []

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
disable_malloc_trim()


def pytest_addoption(parser):
    parser.addoption("--postgresql", action="store_true", help="store every test's project in PostgreSQL")


def pytest_collection_modifyitems(items):
    """Run the slowest files first, then tests/detector, so that the xdist workers finish at about the same time."""
    items.sort(key=lambda item: (item.path.name not in SLOWEST_FILES, "detector" not in item.path.parts))
