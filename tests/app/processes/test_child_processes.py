import pickle
import sys

import pytest

from app.processes import inference_client
from app.processes.inference_client import InferenceClient, InferenceRequest, RequestType
from app.processes.jobs import JobRunner
from app.processes.logs import get_log_path
from app.processes.protocol import Reply, ReplyType, decode_reply
from detector.data.errors import PartialCompletionError, UserError
from tests.helpers.support import get_records

INVALID_REQUEST = InferenceRequest(RequestType.DETECTIONS, examples=[])  # raises IndexError in the server


def test_job_sends_progress_and_result(store):
    updates = []
    result = JobRunner(store.directory).run(
        "app.processes.jobs:report_progress", "Stage", 1, 2, on_progress=lambda *update: updates.append(update)
    )
    assert result is None and updates == [("Stage", 1, 2)]


def test_job_os_error_is_raised_as_user_error(store, tmp_path):
    with pytest.raises(UserError, match="No such file"):
        JobRunner(store.directory).run("os:stat", tmp_path / "missing")


def test_uncaught_job_exception_is_logged_and_error_names_log_file(store):
    log_path = get_log_path(store.directory)
    with pytest.raises(PartialCompletionError, match=f"exit status 1; see {log_path}"):
        JobRunner(store.directory).run("operator:truediv", 1, 0)
    assert "ZeroDivisionError" in log_path.read_text()


def test_decode_reply_does_not_import_modules(monkeypatch):
    import wave

    data = pickle.dumps(Reply(ReplyType.RESULT, wave.Error()))
    monkeypatch.delitem(sys.modules, "wave")
    with pytest.raises(pickle.UnpicklingError, match="wave is not imported"):
        decode_reply(data)
    assert "wave" not in sys.modules


def test_crashed_inference_process_is_reported_logged_and_restarted(store, monkeypatch):
    log_path = get_log_path(store.directory)
    client = InferenceClient(store.directory)
    monkeypatch.setattr(inference_client, "RESTART_INTERVAL_SECONDS", 3600)
    try:
        for _ in range(2):  # the pending request, and one before the restart
            with pytest.raises(UserError, match=rf"crashed \(exit status 1\).* see {log_path}"):
                client.send_request(INVALID_REQUEST)
        assert log_path.read_text().count("IndexError") == 1

        monkeypatch.setattr(inference_client, "RESTART_INTERVAL_SECONDS", 0)
        assert not client.try_request(InferenceRequest(RequestType.PREPARATION, [])).error
        assert client.is_loading
    finally:
        client.stop()
    assert "was stopped" in client.try_request(INVALID_REQUEST).error


def test_probe_request_does_not_wait_for_process_to_load(project):
    example = next(iter(get_records(project).values())).to_example(project.directory)
    client = InferenceClient(project.directory)
    try:
        assert client.try_request(InferenceRequest(RequestType.PROBE, [example])).is_pending
        assert client.is_loading
    finally:
        client.stop()
