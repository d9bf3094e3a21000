"""Scripts that were written for release 0.1.0 find the same commands, options, settings and JSON keys."""

import json

import pytest
from fastapi.testclient import TestClient

from app.cli.main import main
from app.web.server import create_api
from app.web.workspace import Workspace
from db import settings
from db.settings import Phase
from db.store import Store
from detector.recipe import Recipe, get_recipe
from tests.stored import read_release_json
from tests.stored.command_line import describe_commands


def collect_key_paths(value, prefix=""):
    """Return the path of every key in the JSON `value`, such as `/accuracy/points/ap`."""
    if isinstance(value, list):
        return {path for item in value for path in collect_key_paths(item, prefix)}
    items = value.items() if isinstance(value, dict) else ()
    return {path for key, item in items for path in (f"{prefix}/{key}", *collect_key_paths(item, f"{prefix}/{key}"))}


def test_commands_and_options_keep_their_names():
    actual = describe_commands()
    for command_name, expected_names in read_release_json("commands.json").items():
        assert set(expected_names) <= set(actual[command_name]), command_name


def test_status_json_keeps_its_keys_and_values(release_store, capsys):
    with pytest.raises(SystemExit):
        main(["status", str(release_store.directory), "--json"])
    actual, expected = json.loads(capsys.readouterr().out), read_release_json("status.json")
    assert collect_key_paths(expected) - collect_key_paths(actual) == set()
    assert expected["totals"]["images"].items() <= actual["totals"]["images"].items()
    assert [row["kind"] for row in actual["accuracy"]["spend"]] == [
        row["kind"] for row in expected["accuracy"]["spend"]
    ]


def test_worker_phases_keep_their_values():
    phases = [Phase.STOPPED, Phase.STARTING, Phase.WAITING, Phase.TRAINING, Phase.IDLE, Phase.PAUSED, Phase.FAILED]
    assert phases == ["stopped", "starting", "waiting", "training", "resting", "paused", "failed"]


def test_documented_routes_keep_their_keys(release_store):
    with release_store.write_transaction() as session:  # a sample project would start to label itself
        settings.write_setting(session, settings.Identity(uid="project", is_sample=False))
    api = create_api(Workspace(release_store.directory, trains=False, boxes_clicks=False))
    with TestClient(api, "http://127.0.0.1", headers={"authorization": "Bearer stored token"}) as client:
        actual = {
            "GET /api/plan": client.get("/api/plan?target_ap=50").json(),
            "POST /api/queue": client.post("/api/queue", json={"count": 1, "held": []}).json(),
        }
    expected = read_release_json("routes.json")
    expected["GET /api/plan"]["mixture"].clear()  # its keys are the planner's result, not the route's schema
    assert collect_key_paths(expected) - collect_key_paths(actual) == set()


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("threshold=0.3", Recipe(threshold=0.3)),
        ("class_balance=0.25", Recipe(class_balance=0.25)),
        ("filter=threshold", Recipe(filter="threshold")),
        ("click_query=False", Recipe(click_query=False)),
        ("segmenter=", Recipe(segmenter="")),
        ("gaussian=False", Recipe(gaussian=False)),
        ("atss_head=False", Recipe(atss_head=False)),
        ("positive_queries=0", Recipe(positive_queries=0)),
        ("learns_anchors=False", Recipe(learns_anchors=False)),
        ("learns_from_untouched=True", Recipe(learns_from_untouched=True)),
    ],
)
def test_documented_set_name_changes_recipe(assignment, expected):
    assert Recipe().with_overrides([assignment]) == expected != Recipe()


@pytest.mark.parametrize(
    "name", ["default", "large", "detr", "omni-detr", "anchor-detr", "co-detr", "detr+gaussian", "default+plain"]
)
def test_recipe_name_is_accepted(name):
    assert get_recipe(name).name == name


def test_project_files_keep_their_paths(tmp_path):
    store = Store(tmp_path, create=True)
    paths = [store.latest_model, store.source_checkpoint, store.mask_model, store.cache, store.url_file]
    assert [path.relative_to(tmp_path).as_posix() for path in paths] == [
        "checkpoints/latest.pt",
        "checkpoints/inherited.pt",
        "checkpoints/masks.pt",
        "cache",
        "database-url.txt",
    ]
