"""Simulated annotators that submit labels over HTTP, as the canvas does, and record each acknowledged label."""

import http.client
import json
import random
import threading
import time
import uuid
from collections import Counter

from sqlalchemy import select

from db.tables import Revision

CONNECTION_ERRORS = (OSError, http.client.HTTPException)
RETRY_SECONDS = 0.2
BOXES_PER_IMAGE = 10
BOX_SIDE = 20


class Annotator(threading.Thread):
    """A thread that leases `batch_size` tasks at a time and submits random boxes for each.

    It waits `delay_seconds` on average before each submission. With `retries`, it repeats a request after a connection
    error or a 503. Every other failure is appended to `errors`.
    """

    def __init__(self, port, token, class_count, delay_seconds=0.0, batch_size=1, retries=False):
        super().__init__(daemon=True)
        self.headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        self.class_ids = list(range(1, class_count + 1))
        self.delay_seconds = delay_seconds
        self.batch_size = batch_size
        self.retries = retries
        self.rng = random.Random(token)
        self.stop_event = threading.Event()
        self.connection = http.client.HTTPConnection("127.0.0.1", int(port), timeout=60)
        self.acknowledged = {}  # edit token -> (image id, boxes)
        self.errors = []
        self.save_seconds = []
        self.queue_seconds = []

    def run(self):
        while not self.stop_event.is_set():
            tasks = self._send_request("POST", "queue", {"count": self.batch_size, "held": []}, self.queue_seconds)
            if not tasks:
                self.stop_event.wait(RETRY_SECONDS)
                continue
            for task in tasks:
                if self.stop_event.wait(self.delay_seconds * self.rng.uniform(0.5, 1.5)):
                    return
                self._submit_label(task)

    def _submit_label(self, task):
        marks = []
        for _ in range(BOXES_PER_IMAGE):
            left = self.rng.randrange(task["width"] - BOX_SIDE)
            top = self.rng.randrange(task["height"] - BOX_SIDE)
            box = (left, top, left + BOX_SIDE, top + BOX_SIDE)
            marks.append({"at": box, "class_id": self.rng.choice(self.class_ids)})
        body = {
            "token": uuid.uuid4().hex,
            "base_revision": task["revision"],
            "base_draft": task["draft_version"],
            "evidence": {"marks": marks},
            "covered": self.class_ids,
            "active_seconds": 30,
        }
        if self._send_request("PUT", f"images/{task['id']}/label", body, self.save_seconds):
            self.acknowledged[body["token"]] = task["id"], [mark["at"] for mark in marks]

    def _send_request(self, method, path, body, latencies):
        """Return the decoded response and append its latency to `latencies`, or return None after a failure."""
        while True:
            start = time.perf_counter()
            try:
                self.connection.request(method, f"/api/{path}", json.dumps(body).encode(), self.headers)
                response = self.connection.getresponse()
                status, content = response.status, response.read()
            except CONNECTION_ERRORS as error:
                self.connection.close()
                status, content = 503, repr(error)
            if status == 200:
                latencies.append(time.perf_counter() - start)
                return json.loads(content)
            if status != 503 or not self.retries:
                self.errors.append(f"{path}: {status} {content}")
                return None
            time.sleep(RETRY_SECONDS)


def stop_annotators(annotators):
    for annotator in annotators:
        annotator.stop_event.set()
    for annotator in annotators:
        annotator.join()


def count_mismatched_labels(store, annotators):
    """Count the labels that are missing, altered, stored without an acknowledgement, or a second one of their image."""
    acknowledged = {token: label for annotator in annotators for token, label in annotator.acknowledged.items()}
    query = select(Revision.token, Revision.image_id, Revision.evidence).where(Revision.token.is_not(None))
    with store.read_transaction() as session:
        stored = {
            token: (image_id, [mark.at for mark in evidence.marks])
            for token, image_id, evidence in session.execute(query)
        }
    labels_per_image = Counter(image_id for image_id, _ in stored.values())
    duplicate_count = sum(count - 1 for count in labels_per_image.values())
    return duplicate_count + sum(stored.get(token) != acknowledged.get(token) for token in {*stored, *acknowledged})
