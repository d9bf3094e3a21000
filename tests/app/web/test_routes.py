"""The API routes without a browser: validation, conflicts, durability and served images."""

import io
import subprocess
import sys
import threading
import uuid
from contextlib import suppress

import httpx
import pytest
from fastapi.testclient import TestClient
from PIL import ExifTags, Image

from app.formats.importer.pipeline import ImportOptions, import_path
from app.web.server import STATIC, create_api
from app.web.workspace import Workspace
from db.enums import ImageState
from db.labelling import labels
from db.store import DATABASE_FILE
from tests.helpers.portable import wait_until
from tests.helpers.support import add_users, get_records, write_image


@pytest.fixture
def client(project):
    workspace = Workspace(project.directory, trains=False, boxes_clicks=False)
    with TestClient(create_api(workspace), "http://127.0.0.1") as client:
        yield client


def create_label_body(base_revision=None, **overrides):
    evidence = {"marks": [{"at": [5, 5], "class_id": 1}]}
    return {
        "token": uuid.uuid4().hex,
        "base_revision": base_revision,
        "evidence": evidence,
        "active_seconds": 1,
        "covered": [1],
        **overrides,
    }


def create_draft_body(**overrides):
    return {key: value for key, value in create_label_body(**overrides).items() if key != "covered"}


def test_acknowledged_label_survives_sigkill(app, project):
    acknowledged_revisions = [None]

    def save_until_killed():
        with suppress(httpx.TransportError):
            while True:
                response = http_client.put("api/images/1/label", json=create_label_body(acknowledged_revisions[-1]))
                acknowledged_revisions.append(response.json()["revision"])

    with httpx.Client(base_url=app.url, trust_env=False) as http_client:
        save_thread = threading.Thread(target=save_until_killed)
        save_thread.start()
        wait_until(lambda: len(acknowledged_revisions) > 30)
        app.kill()
        save_thread.join()
    with project.read_transaction() as session:
        assert labels.get_latest_revision(session) - acknowledged_revisions[-1] in (0, 1)


def test_files_outside_static_directory_are_not_served(app, project):
    database_path = project.directory / DATABASE_FILE
    assert app.http.get(f"gradio_api/file={database_path}").status_code in (403, 404)

    # The client would collapse a literal "..". The first request proves that the server resolves the encoded form.
    assert app.http.get("ui/views/%2e%2e/icon.svg").content == (STATIC / "icon.svg").read_bytes()
    relative_paths = ["../server.py"]
    if database_path.anchor == STATIC.anchor:  # no relative path leads to another Windows drive
        relative_paths.append(database_path.relative_to(STATIC, walk_up=True).as_posix())
    for relative_path in relative_paths:
        assert (STATIC / relative_path).is_file()
        assert app.http.get(f"ui/{relative_path.replace('..', '%2e%2e')}").status_code in (403, 404)


def test_web_process_does_not_import_torch():
    script = "import sys, app.cli.main, app.web.server; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"host": "rebound.example"}, 403),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"x-project": "another"}, 412),
    ],
)
def test_label_from_other_site_or_project_is_rejected(client, project, headers, expected_status):
    assert client.put("/api/images/1/label", json=create_label_body(), headers=headers).status_code == expected_status
    assert get_records(project)["a.jpg"].label is None


@pytest.mark.parametrize(
    ("image_id", "overrides", "expected_status"),
    [
        (99, {}, 404),
        (1, {"base_revision": 5}, 409),
        (1, {"active_seconds": -1}, 422),
        (1, {"covered": []}, 422),
        (1, {"evidence": {"marks": [{"at": [1, 2, 3]}]}}, 422),
        (1, {"token": "x" * (5 << 20)}, 413),
    ],
)
def test_invalid_label_returns_status_and_text_detail(client, image_id, overrides, expected_status):
    response = client.put(f"/api/images/{image_id}/label", json=create_label_body(**overrides))
    assert (response.status_code, type(response.json()["detail"])) == (expected_status, str)


@pytest.mark.parametrize(("route", "create_body"), [("label", create_label_body), ("draft", create_draft_body)])
def test_unknown_keys_and_excess_objects_return_422(client, project, route, create_body):
    mark = {"at": [5, 5], "class_id": 1}
    for expected_text, overrides in {
        "colour": {"colour": 1},
        "boxes": {"evidence": {"boxes": [[1, 1, 9, 9]]}},
        "category_id": {"evidence": {"marks": [{"at": [1, 1, 9, 9], "category_id": 1}]}},
        "number": {"evidence": {"tags": [{"class_id": 1, "number": 3}]}},
        "polygon": {"evidence": {"marks": [{**mark, "mask": {"polygon": []}}]}},
        "at most 10,000": {"evidence": {"marks": [mark] * 10_001}},
        "10,000": {"evidence": {"tags": [{"class_id": 1, "count": 10**30}]}},
    }.items():
        response = client.put(f"/api/images/1/{route}", json=create_body(**overrides))
        assert response.status_code == 422 and expected_text in response.text
    assert get_records(project)["a.jpg"].state == ImageState.UNLABELLED


def test_label_with_legacy_outbox_keys_is_accepted(client):
    assert client.put("/api/images/1/label", json=create_label_body(image=1, name="a.jpg", at=1.5)).status_code == 200


def test_delayed_draft_does_not_replace_later_draft(client, project):
    for sequence in (2, 1):
        evidence = {"tags": [{"class_id": 1, "count": sequence}]}
        draft = create_draft_body(token="session-token", sequence=sequence, evidence=evidence)
        assert client.put("/api/images/1/draft", json=draft).status_code == 200
    assert get_records(project)["a.jpg"].draft.tags[0].count == 2


def test_label_conflicts_with_unseen_blank_pending_edit(client):
    revision = client.put("/api/images/1/label", json=create_label_body()).json()["revision"]
    client.put("/api/images/1/draft", json=create_draft_body(base_revision=revision, evidence={})).raise_for_status()
    assert client.put("/api/images/1/label", json=create_label_body(revision)).status_code == 409


def test_lease_renewal_and_base_token_grant_annotator_no_edit_permission(client, project):
    client.put("/api/images/1/label", json=create_label_body(token="lead-token")).raise_for_status()
    client.headers["authorization"] = f"Bearer {add_users(project, lead='lead', ann='annotator')['ann']}"
    tasks = [{"id": 1, "revision": 1}, {"id": 2, "revision": None}]
    assert [task["id"] for task in client.post("/api/leases", json={"tasks": tasks}).json()] == [2]
    assert client.put("/api/images/1/label", json=create_label_body(base_token="lead-token")).status_code == 403


@pytest.mark.parametrize("name", ["phone.jpg", "phone.png", "phone.webp"])
def test_served_image_keeps_pixels_and_drops_metadata(client, project, tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = "Phone 12345"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (48.0, 51.0, 30.0)
    import_path(project, write_image(tmp_path / name, exif=exif), ImportOptions())
    content = client.get("/api/images/5/file").content
    with Image.open(io.BytesIO(content)) as served_image, Image.open(tmp_path / name) as original_image:
        assert original_image.getexif() and not served_image.getexif() and b"Phone 12345" not in content
        assert (served_image.format, served_image.tobytes()) == (original_image.format, original_image.tobytes())


def test_served_image_has_exif_orientation_applied(client, project, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    import_path(project, write_image(tmp_path / "rotated.jpg", (100, 60), exif=exif), ImportOptions())
    task = client.get("/api/images/5").json()
    served_image = Image.open(io.BytesIO(client.get(task["url"]).content))
    assert served_image.size == (task["width"], task["height"]) == (60, 100) and not served_image.getexif()


def test_sample_is_separate_project(client):
    client.put("/api/sample", json={"is_shown": True})
    overview = client.get("/api/overview").json()
    assert overview["project"]["is_sample"] and overview["totals"]["validation_boxed"] == 16
    assert "simulated" in client.get("/api/export?suffix=json&labels=human").json()["info"]["description"]
    client.put("/api/sample", json={"is_shown": False})
    assert client.get("/api/overview").json()["classes"] == ["cat", "dog"]
