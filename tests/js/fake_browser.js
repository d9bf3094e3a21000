// Installs the browser globals that the modules in static/state use, with a mock server and mock timers.
// Those modules use the globals when they load, so a test file imports them dynamically, after this one.

import { mock } from "node:test";
import { setImmediate } from "node:timers/promises";

const OVERVIEW = { project: { uid: "uid" }, me: { id: 7, name: "ann", role: "annotator" } };

/** The items are own enumerable properties, as in the browser's Storage. */
class FakeStorage {
  getItem(key) {
    return this[key] ?? null;
  }

  setItem(key, value) {
    this[key] = value;
  }

  removeItem(key) {
    delete this[key];
  }
}

export const server = {
  /** The API requests as {method, path, body}, except those for the overview and for image files. */
  requests: [],
  /** Returns a Response or a JSON value for a request, or throws to simulate a network failure. */
  handleRequest: () => null,
};

async function fetchFromServer(url, { method, body }) {
  const path = url.replace("api/", "");
  if (path === "overview") return Response.json(OVERVIEW);
  if (path.endsWith("/file")) return new Response();
  const request = { method, path, body: body && JSON.parse(body) };
  server.requests.push(request);
  const result = await server.handleRequest(request);
  return result instanceof Response ? result : Response.json(result);
}

export const createErrorResponse = (status, detail) => Response.json({ detail }, { status });

export function failWithNetworkError() {
  throw new TypeError("Failed to fetch");
}

/** Advance the mock timers, and let the promises that they start settle. */
export async function advanceTime(milliseconds) {
  mock.timers.tick(milliseconds);
  await waitForPromises();
}

export const waitForPromises = () => setImmediate();

/** Reset the storage, the window's listeners, the timers and the server. */
export function resetBrowser() {
  const window = new EventTarget();
  const globals = {
    localStorage: new FakeStorage(),
    document: { hidden: false },
    fetch: fetchFromServer,
    createImageBitmap: async () => ({}),
    addEventListener: window.addEventListener.bind(window),
    dispatchEvent: window.dispatchEvent.bind(window),
  };
  for (const [name, value] of Object.entries(globals))
    Object.defineProperty(globalThis, name, { value, configurable: true });
  mock.timers.reset();
  mock.timers.enable({ apis: ["setTimeout"] });
  server.requests = [];
  server.handleRequest = () => null;
}

resetBrowser();
