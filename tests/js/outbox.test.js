import assert from "node:assert/strict";
import { beforeEach, test } from "node:test";
import {
  advanceTime,
  createErrorResponse,
  failWithNetworkError,
  resetBrowser,
  server,
  waitForPromises,
} from "./fake_browser.js";
import { createEntry, createTask } from "./fixtures.js";

const KEY_PREFIX = "omnilabel/uid/7/sitting/";
const SUBMISSION = { covered: [1, 2] };

/** Import a new instance of the module, as a reload or a second tab does. */
const openTab = () => import(`../../app/web/static/state/outbox.js?${crypto.randomUUID()}`);
const listSentTokens = () => server.requests.map(({ body }) => body.token);

let outbox;

beforeEach(async () => {
  resetBrowser();
  outbox = await openTab();
});

test("drafts are debounced, and only the latest write is sent", async () => {
  outbox.enqueue(createEntry("a", { active_seconds: 1 }));
  await advanceTime(399);
  outbox.enqueue(createEntry("a", { active_seconds: 2 }));
  await advanceTime(399);
  assert.deepEqual(server.requests, []);
  assert.deepEqual(Object.keys(localStorage), [`${KEY_PREFIX}a/2`]);
  assert.equal(outbox.getSaveState(false).state, "saving");

  await advanceTime(1);
  const { image: _image, name: _name, ...expectedBody } = createEntry("a", { active_seconds: 2, sequence: 2 });
  assert.deepEqual(server.requests, [{ method: "PUT", path: "images/1/draft", body: expectedBody }]);
  assert.deepEqual(Object.keys(localStorage), []);
  assert.equal(outbox.getSaveState(false).state, "saved");
  assert.equal(outbox.getSaveState(true).state, "pending");
});

test("a submission is sent without delay and emits a stored event", async () => {
  const storedTokens = [];
  outbox.events.addEventListener("stored", ({ detail }) => storedTokens.push(detail.token));
  outbox.enqueue(createEntry("draft", { image: 2 }));
  outbox.enqueue(createEntry("submission", SUBMISSION));
  await advanceTime(0);
  assert.deepEqual(
    server.requests.map(({ path }) => path),
    ["images/2/draft", "images/1/label"],
  );
  assert.deepEqual(storedTokens, ["submission"]);
});

test("a network failure keeps the entries, and the retry sends them in order", async () => {
  server.handleRequest = failWithNetworkError;
  for (const token of ["b", "a"]) outbox.enqueue(createEntry(token, SUBMISSION));
  await advanceTime(0);
  assert.deepEqual(outbox.getSaveState(false), { state: "offline", text: "Offline: 2 kept in this browser" });

  server.handleRequest = () => null;
  await advanceTime(1000);
  assert.deepEqual(listSentTokens(), ["b", "b", "a"]);
  assert.deepEqual(outbox.listEntries(), []);
});

test("status 503 is transient, and its message is reported", async () => {
  server.handleRequest = () => createErrorResponse(503, "the disk is full");
  outbox.enqueue(createEntry("a"));
  await outbox.flush();
  assert.equal(outbox.getUnavailableReason(), "the disk is full");
  assert.equal(outbox.getSaveState(false).text, "Waiting: 1 kept in this browser");
});

for (const status of [403, 404, 409, 413, 422]) {
  test(`an entry rejected with status ${status} is kept, is not resent and blocks no other`, async () => {
    server.handleRequest = ({ body }) => (body.token === "a" ? createErrorResponse(status, "rejected") : null);
    for (const token of ["a", "b"]) outbox.enqueue(createEntry(token, SUBMISSION));
    await outbox.flush();
    await outbox.flush();
    assert.deepEqual(listSentTokens(), ["a", "b"]);
    assert.equal(outbox.listEntries().length, 1);
    assert.partialDeepStrictEqual(outbox.listEntries(), [{ token: "a", refused: "rejected", status }]);
    assert.equal(outbox.getSaveState(false).state, "refused");
  });
}

for (const [outcome, createResponse] of [
  ["succeeds", () => null],
  ["is rejected", () => createErrorResponse(422, "invalid")],
]) {
  test(`a write during a request is sent when that request ${outcome}`, async () => {
    const response = Promise.withResolvers();
    server.handleRequest = ({ body }) => (body.sequence === 1 ? response.promise : null);
    outbox.enqueue(createEntry("a"));
    const flush = outbox.flush();
    outbox.enqueue(createEntry("a", SUBMISSION));
    response.resolve(createResponse());
    await flush;
    assert.deepEqual(
      server.requests.map(({ path }) => path),
      ["images/1/draft", "images/1/label"],
    );
    assert.deepEqual(outbox.listEntries(), []);
  });
}

test("a tab that delivers a write does not remove another tab's newer write", async () => {
  const otherTab = await openTab();
  const response = Promise.withResolvers();
  server.handleRequest = ({ body }) => (body.sequence === 1 ? response.promise : failWithNetworkError());
  outbox.enqueue(createEntry("a"));
  const flush = otherTab.flush();
  outbox.enqueue(createEntry("a", { active_seconds: 9 }));
  response.resolve(null);
  await flush;
  assert.partialDeepStrictEqual(outbox.listEntries(), [{ sequence: 2, active_seconds: 9 }]);
});

test("an entry that another tab stored without a sequence number is delivered", async () => {
  const key = `${KEY_PREFIX}a`;
  localStorage.setItem(key, JSON.stringify(createEntry("a", { ...SUBMISSION, at: 1.5 })));
  localStorage.setItem("omnilabel/uid/8/sitting/b", JSON.stringify(createEntry("b", { at: 1 })));
  dispatchEvent(Object.assign(new Event("storage"), { key }));
  await advanceTime(1000);
  assert.deepEqual(listSentTokens(), ["a"]);
  assert.deepEqual(Object.keys(localStorage), ["omnilabel/uid/8/sitting/b"]);
});

test("with full storage, an entry stays in memory and blocks unloading until it is delivered", async (context) => {
  context.mock.method(localStorage, "setItem", () => {
    throw new DOMException("full", "QuotaExceededError");
  });
  const canUnload = () => dispatchEvent(new Event("beforeunload", { cancelable: true }));
  server.handleRequest = failWithNetworkError;
  outbox.enqueue(createEntry("a"));
  await outbox.flush();
  assert.equal(outbox.getSaveState(false).text, "Offline: 1 kept in this window");
  assert.equal(canUnload(), false);

  server.handleRequest = () => null;
  await outbox.flush();
  await waitForPromises();
  assert.equal(canUnload(), true);
});

test("fetchLatestTask applies an undelivered submission, which becomes the base of the next edit", async () => {
  server.handleRequest = ({ method }) => (method === "GET" ? createTask(1) : failWithNetworkError());
  const entry = createEntry("a", SUBMISSION);
  outbox.enqueue(entry);
  const task = await outbox.fetchLatestTask(1);
  assert.partialDeepStrictEqual(task, { state: "finished", label: entry.evidence, draft: null });
  assert.deepEqual(outbox.getBaseVersion(task), {
    base_revision: null,
    base_draft: 0,
    base_token: "a",
    base_evidence: null,
  });
});
