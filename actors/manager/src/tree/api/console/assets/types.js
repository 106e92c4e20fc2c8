// What the REST API sends and takes, as far as the console uses it. Only the type checker reads this file.

/**
 * @typedef {{serial: string, node: ?string, state: string, connected: boolean, message: ?string,
 *   graceDeadline: ?string, usedBytes: ?number, freeBytes: ?number, secrets: ?number, inSync: ?boolean,
 *   info: ?{Label: string, Manufacturer: string, Model: string, FirmwareVersion: string}}} Token
 * @typedef {{name: string, ready: boolean, reason: string, message: string, secrets: ?number,
 *   singleCopySecrets: ?number, tokens: Token[],
 *   backup: ?{time: ?string, upToDate: boolean, failure: ?string}}} Device
 * @typedef {{tokens: boolean, counts: boolean, actors: boolean, restart: boolean, writable: string[],
 *   devices: string[]}} Rights
 * @typedef {{get: boolean, update: boolean, delete: boolean}} PathRights
 * @typedef {{path: string, version: string, modified?: string, copies: number, usedBy: string[],
 *   expires?: Record<string, string>}} Item
 * @typedef {{items?: Item[], warnings?: string[]}} List
 * @typedef {Item & {keys: string[], readers: string[], owners?: Record<string, string>, deletionReaches?: string[],
 *   metadata: {description?: string, source?: string, labels?: Record<string, string>}}} Description
 * @typedef {{version: string, data: Map<string, string>, description: string}} Values In base64.
 * @typedef {{version: string, modified?: string, author: string, changed: string[], moreChanged: number,
 *   state: "current" | "kept" | "notKept" | "deleted" | "conflict", replaces?: string}} Revision
 * @typedef {{name: string, through: string, follows: boolean, workloads: ?string[]}} ReachedSecret
 * @typedef {{data: Record<string, null>, dataBase64: Record<string, string>, rename: Record<string, string>,
 *   metadata: {description?: string}, allowCiphertext: boolean, sparePushedKeys: boolean}} Change
 * @typedef {{version: string, copies: number, result?: string, warnings?: string[]}} Written
 * @typedef {{kind: string, namespace: string, name: string, ready: boolean, reason: string,
 *   message: string}} Resource
 * @typedef {{resources: Resource[], total: number, failing: number, matching: number, warnings: string[]}} Resources
 * @typedef {{name: string, path: string, lifecycle: string, state: string, since: string, healthy: boolean,
 *   restarts: number, lastError?: string, nextTimer?: {name: string, due: string}, mailboxDepth: number,
 *   busySince?: string, transitions: {state: string, at: string}[], children?: Actor[], omitted: number}} Actor
 * @typedef {{now: string, total: number, unhealthy: number, root: Actor}} Tree
 */

export {};
