// Paths as the lines of a tree.

/** @import {Item} from "./types.js" */

/**
 * A folder's `id` ends in a slash, since a path can be a secret and a folder at once.
 * @typedef {{id: string, name: string, depth: number, item?: Item, count?: number, isOpen?: boolean}} Line
 */

/**
 * The lines that show. A folder with only one folder in it shares its line.
 * @param {Item[]} items @param {(folder: string) => boolean} isOpen @returns {Line[]}
 */
export function linesOf(items, isOpen) {
  /** @type {Line[]} */
  const lines = [];
  /** @param {Item[]} within @param {number} from @param {number} depth */
  function add(within, from, depth) {
    const groups = Map.groupBy(within, ({ path }) => folderOf(path, from));
    for (const [folder, inside] of groups) {
      if (!folder) continue;
      let id = folder;
      for (let next; (next = folderOf(inside[0]?.path ?? "", id.length)); id = next) {
        if (!startAll(inside, next)) break;
      }
      lines.push({ id, name: id.slice(from), depth, count: inside.length, isOpen: isOpen(id) });
      if (isOpen(id)) add(inside, id.length, depth + 1);
    }
    for (const item of groups.get("") ?? []) lines.push({ id: item.path, name: item.path.slice(from), depth, item });
  }
  add(items, 0, 0);
  return lines;
}

/** The path up to its next slash, or "" if there is none. @param {string} path @param {number} from */
const folderOf = (path, from) => path.slice(0, path.indexOf("/", from) + 1);

/** @param {Item[]} items @param {string} prefix */
const startAll = (items, prefix) => items.every(({ path }) => path.startsWith(prefix));
