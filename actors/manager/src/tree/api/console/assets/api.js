// The REST API. The token lives in this module's memory and nowhere else, so closing the tab signs out.

/**
 * @typedef {{serial: string, node: ?string, state: string, connected: boolean, message: ?string,
 *   graceDeadline: ?string, usedBytes: ?number, freeBytes: ?number, secrets: ?number, inSync: ?boolean,
 *   info: ?{Label: string, Manufacturer: string, Model: string, FirmwareVersion: string}}} Token
 * @typedef {{name: string, default: boolean, ready: boolean, reason: string, message: string,
 *   secrets: ?number, singleCopySecrets: ?number, tokens: Token[]}} Device
 * @typedef {{path: string, version: string, modified?: string, copies: number, usedBy: string[]}} Item
 * @typedef {Item & {keys: string[], readers: string[],
 *   metadata: {description?: string, source?: string, labels?: Record<string, string>}}} Description
 * @typedef {{name: string, path: string, lifecycle: string, state: string, since: string, healthy: boolean,
 *   restarts: number, lastError?: string, nextTimer?: {name: string, due: string}, mailboxDepth: number,
 *   busySince?: string, transitions: {state: string, at: string}[], children?: Actor[], omitted: number}} Actor
 * @typedef {{now: string, total: number, unhealthy: number, root: Actor}} Tree
 * @typedef {{data?: Record<string, null>, dataBase64: Record<string, string>, metadata: {description: string}}} Change
 */

let token = "";

/** Fires `expired` when the API no longer takes the token. */
export const session = new EventTarget();

/**
 * @param {string} method
 * @param {string} route
 * @param {{query?: Record<string, string>, body?: unknown, headers?: Record<string, string>}} request
 */
async function call(method, route, { query = {}, body, headers } = {}) {
  const parameters = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const reply = await fetch(`../api/v1/${route}?${parameters}`, {
    method,
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }), ...headers },
    body: body === undefined ? null : JSON.stringify(body),
  }).catch(() => Promise.reject(new Error("the operator does not answer; is the port-forward still running?")));
  if (reply.status === 401 && token) session.dispatchEvent(new Event("expired"));
  const envelope = await reply.json().catch(() => ({}));
  if (!reply.ok) throw new Error(envelope.error?.message ?? `the operator answered ${reply.status}`);
  return envelope.data ?? envelope;
}

/**
 * Trades a Kubernetes token for one that is good for this API alone.
 * @param {string} kubernetesToken
 * @returns {Promise<{user: string, expires: string}>}
 */
export async function signIn(kubernetesToken) {
  const issued = await call("POST", "auth/token", { body: { k8s_token: kubernetesToken } });
  token = issued.token;
  return { user: (await call("GET", "info")).user, expires: issued.expires_at };
}

export function signOut() {
  token = "";
}

/** @returns {Promise<Device[]>} */
export const devices = async () => (await call("GET", "hsm/devices")).devices;

/** @param {Record<string, string>} query @returns {Promise<Tree>} */
export const actors = (query) => call("GET", "debug/actors", { query });

/** @param {string} path @returns {Promise<unknown>} */
export const restart = (path) => call("POST", "debug/actors/restart", { body: { path } });

/** The secrets of one HSMDevice; the empty name means the default one. @param {string} device */
export function store(device) {
  const query = { device };
  /** @param {string} path */
  const route = (path) => `hsm/secrets/${encodeURIComponent(path)}`;
  /** A write succeeds only on the version that the user saw. @param {Item | null} seen @returns {Record<string, string>} */
  const precondition = (seen) => (seen ? { "If-Match": `"${seen.version}"` } : { "If-None-Match": "*" });
  return {
    /** @returns {Promise<Item[]>} */
    list: async () => (await call("GET", "hsm/secrets", { query: { device, details: "true" } })).items ?? [],
    /** @param {string} path @returns {Promise<Description>} */
    describe: (path) => call("GET", `${route(path)}/metadata`, { query }),
    /** Values in base64. @param {string} path @returns {Promise<Record<string, string>>} */
    values: async (path) => (await call("GET", route(path), { query })).data,
    /** @param {string} path @param {Item | null} seen @param {Change} body @returns {Promise<{copies: number}>} */
    write: (path, seen, body) => call("PATCH", route(path), { query, body, headers: precondition(seen) }),
    /** @param {Item} seen @returns {Promise<unknown>} */
    remove: (seen) => call("DELETE", route(seen.path), { query, headers: precondition(seen) }),
  };
}

/** @typedef {ReturnType<typeof store>} Store */
