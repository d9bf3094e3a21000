"""Authentication, roles, deployment checks and concurrent users, against a running app."""

import re
import subprocess
import threading
import uuid
from contextlib import ExitStack

import httpx
import pytest

from app.formats.importer.pipeline import ImportOptions, import_path
from db.labelling import labels
from tests.helpers.support import OMNILABEL, PASSWORD, App, add_users, get_records, write_image

ANNOTATOR_ROUTES = {
    "get /api/overview",
    "post /api/queue",
    "get /api/queue/objects",
    "post /api/leases",
    "post /api/upcoming",
    "get /api/objects",
    "post /api/objects/leases",
    "put /api/objects/verdict",
    "post /api/objects/undo",
    "post /api/logout",
    "put /api/password",
    "get /api/images/{image_id}",
    "get /api/images/{image_id}/file",
    "put /api/images/{image_id}/draft",
    "put /api/images/{image_id}/label",
    "get /api/images/{image_id}/versions",
    "post /api/images/{image_id}/versions",
    "post /api/images/{image_id}/skip",
    "post /api/images/{image_id}/boxes",
    "post /api/images/{image_id}/mask",
    "post /api/images/{image_id}/suggestions",
    "post /api/images/{image_id}/similar",
}


def create_client(app, token=None):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=app.url, headers=headers, trust_env=False, timeout=60)


@pytest.fixture
def clients(project, app):
    """HTTP clients by role. The accounts are created while the app runs, and must apply at once."""
    tokens = {**add_users(project, lead="lead", annotator="annotator"), "anonymous": None}
    with ExitStack() as stack:
        yield {role: stack.enter_context(create_client(app, token)) for role, token in tokens.items()}


def create_label_body(base_revision=None):
    return {
        "token": uuid.uuid4().hex,
        "base_revision": base_revision,
        "evidence": {"marks": [{"at": [5, 5, 20, 20], "class_id": 1}]},
        "active_seconds": 1,
        "covered": [1, 2],
    }


def test_every_route_and_gradio_handler_checks_role(clients):
    anonymous, annotator, lead = clients["anonymous"], clients["annotator"], clients["lead"]
    operations = {
        f"{method} {path}": operation
        for path, methods in lead.get("api/openapi.json").json()["paths"].items()
        for method, operation in methods.items()
    }
    assert operations.keys() > ANNOTATOR_ROUTES
    assert all(operation["description"] for operation in operations.values())
    for route in operations.keys() - {"post /api/login"}:
        method, path = re.sub(r"\{\w+}", "999", route).split()
        body = None if method in ("get", "delete") else []  # invalid for every route, so nothing changes
        anonymous_status, annotator_status, lead_status = (
            client.request(method, path, json=body).status_code for client in (anonymous, annotator, lead)
        )
        assert anonymous_status == 401 and lead_status not in (401, 403, 500), route
        assert (annotator_status == 403) == (route not in ANNOTATOR_ROUTES), route

    handlers = lead.get("config").json()["dependencies"]
    assert len(handlers) >= 9
    for handler in handlers:
        body = {"data": [None] * len(handler["inputs"]), "fn_index": handler["id"], "session_hash": "test"}
        for path in ("queue/join", *(f"{prefix}/{handler['api_name']}" for prefix in ("call", "run", "api"))):
            assert anonymous.post(f"gradio_api/{path}", json=body).status_code == 401
            assert annotator.post(f"gradio_api/{path}", json=body).status_code == 403
        assert lead.post("gradio_api/queue/join", json=body).status_code == 200
    for path in ("gradio_api/upload", "gradio_api/file=x", "gradio_api/queue/data?session_hash=test"):
        assert anonymous.get(path).status_code == 401
        assert annotator.get(path).status_code == 403
    assert anonymous.get("").status_code == 303
    assert anonymous.get("config").status_code == 401
    assert annotator.get("").status_code == 200

    assert lead.put("api/images/1/label", json=create_label_body()).status_code == 200
    assert annotator.put("api/images/1/label", json=create_label_body(base_revision=1)).status_code == 403


def test_login_is_rate_limited_and_revoked_by_deactivation(clients):
    cookie_client = clients["anonymous"]

    def log_in(name, password):
        return cookie_client.post("api/login", json={"name": name, "password": password})

    assert [log_in("lead", "a wrong password").status_code for _ in range(6)] == [401] * 5 + [429]
    assert log_in("LEAD", PASSWORD).status_code == 429
    assert "httponly" in log_in("Annotator", PASSWORD).headers["set-cookie"].lower()
    assert cookie_client.get("api/overview").json()["me"]["name"] == "annotator"
    clients["lead"].patch("api/users/2", json={"is_active": False}).raise_for_status()
    assert cookie_client.get("api/overview").status_code == 401
    assert clients["annotator"].get("api/overview").status_code == 401


def test_public_server_requires_account_and_allowed_host(project):
    def run_command(*arguments, **options):
        return subprocess.run([OMNILABEL, *arguments], capture_output=True, text=True, timeout=60, **options)

    assert "needs accounts" in run_command("run", project.directory, "--host", "0.0.0.0", "--port", "0").stderr
    assert "as lead" in run_command("user", project.directory, "first", input=PASSWORD).stdout
    with App(project.directory, "--no-worker", "--allow-host", "Labels.example") as app:
        assert app.http.get("login", headers={"host": "labels.example:1"}).status_code == 200
        assert app.http.get("login", headers={"host": "other.example"}).status_code == 403


def test_five_users_submit_during_import_and_training(project, tmp_path):
    for index in range(300):
        write_image(tmp_path / ("early" if index < 60 else "late") / f"{index}.png")
    import_path(project, tmp_path / "early", ImportOptions())
    tokens = add_users(project, lead="lead", **dict.fromkeys("abcde", "annotator"))
    submissions = []  # (image id, status code)

    def submit_labels(token):
        with create_client(app, token) as client:
            while import_process.poll() is None or len(submissions) < 50:
                for task in client.post("api/queue", json={"count": 1, "held": []}).raise_for_status().json():
                    response = client.put(f"api/images/{task['id']}/label", json=create_label_body())
                    submissions.append((task["id"], response.status_code))

    with (
        App(project.directory) as app,
        subprocess.Popen([OMNILABEL, "import", project.directory, tmp_path / "late"]) as import_process,
    ):
        threads = [threading.Thread(target=submit_labels, args=(tokens[name],)) for name in "abcde"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert import_process.returncode == 0
    assert {status_code for _, status_code in submissions} == {200}
    assert len({image_id for image_id, _ in submissions}) == len(submissions) >= 50
    with project.read_transaction() as session:
        assert labels.get_latest_revision(session) == len(submissions)
    assert len(get_records(project)) == 304


def test_proxied_app_requires_accounts_and_uses_sub_path(project):
    with App(project.directory, "--no-worker", "--sub-path", "/label/") as app:
        proxy_headers = {"x-forwarded-for": "192.0.2.1", "x-forwarded-proto": "https"}
        assert "needs accounts" in app.http.get("api/export", headers=proxy_headers).text
        token = add_users(project, lead="lead")["lead"]
        response = app.http.post("api/login", json={"name": "lead", "password": PASSWORD}, headers=proxy_headers)
        cookie = response.headers["set-cookie"]
        assert "Path=/label/" in cookie and "Secure" in cookie
        app.log_in(token)
        assert app.http.get("config", headers=proxy_headers).json()["root"] == f"https://127.0.0.1:{app.port}/label"
