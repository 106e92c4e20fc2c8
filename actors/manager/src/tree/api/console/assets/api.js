// The REST API. The bearer token lives in this module's memory and nowhere else, so closing the tab signs out.

/** @import {Change, Description, Device, List, PathRights, ReachedSecret} from "./types.js" */
/** @import {Resources, Revision, Rights, Tree, Values, Written} from "./types.js" */

const READ_SECONDS = 10;
/** A card takes seconds for a large secret, and other writes may be ahead. */
const WRITE_SECONDS = 60;

let token = "";

/** Fires `expired` when the API no longer takes the token. */
export const signInEvents = new EventTarget();

export class Failure extends Error {
  /** @param {string} message @param {number} status 0 if no answer came. @param {string} code */
  constructor(message, status = 400, code = "") {
    super(message);
    this.status = status;
    this.code = code;
    /** It was not refused: a write may have landed, and a read may work later. 507 is a full token. */
    this.isUnknown = status === 0 || (status >= 500 && status !== 507);
  }

  /** @param {unknown} error */
  static of(error) {
    return error instanceof Failure ? error : new Failure(error instanceof Error ? error.message : String(error));
  }
}

/**
 * @param {string} method
 * @param {string} route
 * @param {{query?: Record<string, string>, body?: unknown, headers?: Record<string, string>,
 *   stop?: AbortSignal}} request
 */
async function call(method, route, { query = {}, body, headers, stop } = {}) {
  const parameters = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const seconds = stop ? WRITE_SECONDS : READ_SECONDS;
  const [sent, late] = [token, AbortSignal.timeout(seconds * 1000)];
  const unanswered = () => {
    if (stop?.aborted) throw new Failure("you stopped waiting for the answer", 0);
    if (late.aborted) throw new Failure(`the operator has not answered within ${seconds} seconds`, 0);
    throw new Failure("no answer came from the operator; is the port-forward still running?", 0);
  };
  const reply = await fetch(`../api/v1/${route}?${parameters}`, {
    method,
    headers: { "Content-Type": "application/json", ...(sent && { Authorization: `Bearer ${sent}` }), ...headers },
    body: body === undefined ? null : JSON.stringify(body),
    signal: AbortSignal.any(stop ? [late, stop] : [late]),
  }).catch(unanswered);
  if (reply.status === 401 && sent && sent === token) signInEvents.dispatchEvent(new Event("expired"));
  const { data, error, ...bare } = await reply.json().catch(reply.ok ? unanswered : () => ({}));
  if (!reply.ok) throw new Failure(error?.message ?? `the answer was HTTP ${reply.status}`, reply.status, error?.code);
  return data ?? bare;
}

/**
 * Trades a Kubernetes token for one that is good for this API alone.
 * @param {string} kubernetesToken
 * @returns {Promise<{user: string, expires: string}>}
 */
export async function signIn(kubernetesToken) {
  signOut();
  const issued = await call("POST", "auth/token", { body: { k8s_token: kubernetesToken } });
  token = issued.token;
  return { user: (await call("GET", "info")).user, expires: issued.expires_at };
}

export function signOut() {
  token = "";
}

/** @returns {Promise<Rights>} */
export const rights = () => call("GET", "hsm/rights");

/** @returns {Promise<Device[]>} */
export const devices = async () => (await call("GET", "hsm/devices")).devices;

/** @param {Record<string, string>} query @returns {Promise<Resources>} */
export const resources = (query) => call("GET", "hsm/resources", { query });

/** @param {Record<string, string>} query @returns {Promise<Tree>} */
export const actors = (query) => call("GET", "debug/actors", { query });

/** @param {string} path @param {AbortSignal} stop @returns {Promise<unknown>} */
export const restart = (path, stop) => call("POST", "debug/actors/restart", { body: { path }, stop });

/** @param {Record<string, string>} query @returns {Promise<List>} */
export const list = (query) => call("GET", "hsm/secrets", { query: { ...query, details: "true" } });

/** One path of one HSMDevice. @param {string} device Empty for the default one. @param {string} path */
export function secret(device, path) {
  const [query, name] = [{ device }, encodeURIComponent(path)];
  /**
   * A write succeeds only on the version that the user saw, so repeating one is safe.
   * @param {?string} seen Null if there was no secret. @param {AbortSignal} stop
   */
  const upon = (seen, stop) => {
    /** @type {Record<string, string>} */
    const headers = seen ? { "If-Match": `"${seen}"` } : { "If-None-Match": "*" };
    return { query, headers, stop };
  };
  return {
    device,
    path,
    /** @returns {Promise<PathRights>} */
    rights: () => call("GET", `hsm/rights/${name}`, { query }),
    /** A deleted one has no keys. @returns {Promise<Description>} */
    describe: () => call("GET", `hsm/secrets/${name}/metadata`, { query }),
    /** @returns {Promise<Revision[]>} */
    history: async () => (await call("GET", `hsm/history/${name}`, { query })).versions,
    /** @returns {Promise<ReachedSecret[]>} */
    reach: async () => (await call("GET", `hsm/reach/${name}`, { query })).secrets,
    /** @returns {Promise<Values>} */
    async values(version = "") {
      const { checksum, data, metadata } = await call("GET", `hsm/secrets/${name}`, { query: { device, version } });
      return { version: checksum, data: new Map(Object.entries(data)), description: metadata.description ?? "" };
    },
    /** @param {?string} seen @param {Change} body @param {AbortSignal} stop @returns {Promise<Written>} */
    write: (seen, body, stop) => call("PATCH", `hsm/secrets/${name}`, { ...upon(seen, stop), body }),
    /** @param {?string} seen @param {string} to @param {AbortSignal} stop @returns {Promise<Written>} */
    rollBack: (seen, to, stop) => call("POST", `hsm/history/${name}/rollback`, { ...upon(seen, stop), body: { to } }),
    /** @param {string} seen @param {AbortSignal} stop @returns {Promise<{devices: number, warnings?: string[]}>} */
    remove: (seen, stop) => call("DELETE", `hsm/secrets/${name}`, upon(seen, stop)),
  };
}

/** @typedef {ReturnType<typeof secret>} Secret */
