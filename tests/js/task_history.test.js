import assert from "node:assert/strict";
import { beforeEach, test } from "node:test";
import { failWithNetworkError, resetBrowser, server } from "./fake_browser.js";
import { createEntry, createEvidence, createMark, createTask } from "./fixtures.js";

const outbox = await import("../../app/web/static/state/outbox.js");
const { TaskHistory } = await import("../../app/web/static/state/task_history.js");

const createTasks = (...ids) => ids.map((id) => createTask(id));
const listUpcomingIds = () => history.upcoming.map(({ id }) => id);

let history;

// Each test starts on task 1, with tasks 2 to 4 prefetched.
beforeEach(async () => {
  resetBrowser();
  history = new TaskHistory();
  server.handleRequest = () => createTasks(1, 2, 3, 4);
  await history.fetchTasks();
  history.goForward();
  server.requests = [];
});

test("goBack returns to the previous task, which is no longer leased", () => {
  assert.equal(history.hasPrevious, false);
  assert.equal(history.current.isLeased, true);
  history.goForward();
  assert.deepEqual(listUpcomingIds(), [2, 3, 4]);
  history.goBack();
  assert.deepEqual(listUpcomingIds(), [1, 2, 3, 4]);
  assert.equal(history.current.isLeased, false);
});

test("jumpTo makes an unsubmitted current task the next one, but not a submitted one", () => {
  history.jumpTo(createTask(8, { state: "finished" }));
  assert.deepEqual(listUpcomingIds(), [8, 1, 2, 3, 4]);
  history.jumpTo(createTask(3));
  assert.deepEqual(listUpcomingIds(), [3, 1, 2, 4]);
});

test("concurrent fetches share one request, which lists the held and the undelivered images", async () => {
  outbox.enqueue(createEntry("a", { image: 9 }));
  server.handleRequest = () => createTasks(5);
  await Promise.all([history.fetchTasks(), history.fetchTasks()]);
  assert.deepEqual(server.requests, [
    { method: "POST", path: "queue", body: { count: 1, held: [1, 2, 3, 4, 9], objects: true } },
  ]);
  assert.deepEqual(listUpcomingIds(), [1, 2, 3, 4, 5]);
});

test("a response adds neither a held task nor one that was left during the request", async () => {
  server.handleRequest = () => createTasks(1, 3, 5);
  const pendingFetch = history.fetchTasks();
  history.goForward();
  await pendingFetch;
  assert.deepEqual(listUpcomingIds(), [2, 3, 4, 5]);
});

test("dropNextTasks discards a pending response and requests again", async () => {
  const responses = [createTasks(5), createTasks(6)];
  server.handleRequest = () => responses.shift();
  const pendingFetch = history.fetchTasks();
  history.dropNextTasks();
  await pendingFetch;
  assert.deepEqual(listUpcomingIds(), [1, 6]);
});

test("a prefetched task is dropped when another view submits its image", async () => {
  outbox.enqueue(createEntry("a", { image: 3, covered: [1] }));
  await outbox.flush();
  assert.deepEqual(listUpcomingIds(), [1, 2, 4]);
});

test("synchronize drops the tasks that lost their lease, and returns the current one", async () => {
  const { current } = history;
  server.handleRequest = () => createTasks(2, 4);
  assert.equal(await history.synchronize(), current);
  assert.equal(history.current, null);
  assert.deepEqual(listUpcomingIds(), [2, 4]);
});

test("synchronize updates a task in place unless its evidence has changed", async () => {
  const { current } = history;
  server.handleRequest = () => [createTask(1, { draft_version: 3 })];
  assert.equal(await history.synchronize(), null);
  assert.equal(current.draft_version, 3);

  const draft = createEvidence([createMark([1, 1])]);
  server.handleRequest = () => [createTask(1, { draft })];
  assert.equal(await history.synchronize(), current);
  assert.equal(current.draft, null);
  assert.deepEqual(history.current.draft, draft);
});

test("synchronize keeps a task with an undelivered edit", async () => {
  server.handleRequest = ({ method }) => (method === "PUT" ? failWithNetworkError() : []);
  outbox.enqueue(createEntry("a", { image: 1 }));
  assert.equal(await history.synchronize(), null);
  assert.deepEqual(listUpcomingIds(), [1]);
});

test("synchronize keeps a task that is edited during the request", async () => {
  server.handleRequest = () => {
    history.current.editedAt = performance.now();
    return [];
  };
  assert.equal(await history.synchronize(), null);
  assert.deepEqual(listUpcomingIds(), [1]);
});
