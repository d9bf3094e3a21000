// HTTP requests to the server's API.

const TIMEOUT_MS = 45_000;

export const HttpStatus = {
  UNAUTHORIZED: 401,
  FORBIDDEN: 403,
  NOT_FOUND: 404,
  CONFLICT: 409,
  PRECONDITION_FAILED: 412,
  CONTENT_TOO_LARGE: 413,
  UNPROCESSABLE: 422,
  INTERNAL_ERROR: 500,
  UNAVAILABLE: 503,
};

/** @type {Record<string, string>} */
let identityHeaders = {};

/** An error response. Network failures and timeouts are other errors. */
export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * Return the HTTP status of `error`, or undefined if there was no response.
 * @param {unknown} error
 */
export const getErrorStatus = (error) => (error instanceof ApiError ? error.status : undefined);

/** @param {unknown} error */
export const getErrorMessage = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Send these ids with every later request. The server responds with 412 if the project or the user has changed.
 * @param {string} projectUid
 * @param {number} userId
 */
export function setIdentity(projectUid, userId) {
  identityHeaders = { "x-project": projectUid, "x-person": String(userId) };
}

/**
 * Call `fetch`, and throw an ApiError unless the status is 2xx.
 * @param {string} url
 * @param {RequestInit} [options]
 */
export async function fetchOrThrow(url, options = {}) {
  const response = await fetch(url, options);
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new ApiError(body.detail ?? response.statusText, response.status);
}

/**
 * Send `body` as JSON to api/`path`, and return the parsed response.
 * @template T
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 * @returns {Promise<T>}
 */
export async function request(method, path, body = undefined) {
  const response = await fetchOrThrow(`api/${path}`, {
    method,
    headers: { "content-type": "application/json", ...identityHeaders },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  return response.json();
}

/** @param {Record<string, string | number | boolean>} parameters */
export function formatQuery(parameters) {
  return new URLSearchParams(Object.entries(parameters).map(([name, value]) => [name, String(value)])).toString();
}

/** Return a random token. `crypto.randomUUID` is unavailable on plain HTTP, except on loopback addresses. */
export const generateToken = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");
