// Views describe the page with `h`, and `redraw` makes the document match. Elements that stay keep their focus,
// selection and scroll position. Strings become text nodes, and never markup.

/** @typedef {Event & {currentTarget: HTMLInputElement}} FieldEvent */
/**
 * A function listens for the event of its name, except `created`, which gets the new element.
 * An element with another `key` is another element.
 * @typedef {{key?: string, created?: (element: HTMLElement) => unknown, style?: Record<string, string>,
 *   click?: (event: MouseEvent) => unknown, keydown?: (event: KeyboardEvent & FieldEvent) => unknown,
 *   paste?: (event: ClipboardEvent & FieldEvent) => unknown, input?: (event: FieldEvent) => unknown,
 *   change?: (event: FieldEvent) => unknown, submit?: (event: Event) => unknown,
 *   scroll?: (event: FieldEvent) => unknown, [attribute: string]: unknown}} Props
 */
/** @typedef {{tag: string, props: Props, children: Child[]}} View */
/** @typedef {View | string | false | null | undefined} Part */
/** @typedef {Part | Part[]} Child */

/** @param {string} tag @param {Props} props @param {Child[]} children @returns {View} */
export const h = (tag, props = {}, ...children) => ({ tag, props, children });

/** @type {WeakMap<Node, {props: Props, children: Map<string, Text | HTMLElement>}>} */
const drawn = new WeakMap();
/** @type {() => Child[]} */
let page = () => [];
let isDue = false;

/** @param {() => Child[]} describe */
export function start(describe) {
  page = describe;
  document.body.replaceChildren();
  redraw();
}

/** Call it after a change of state. Every event handler is followed by one. */
export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    /** @type {(() => unknown)[]} */
    const afterwards = [];
    update(document.body, h("body", {}, ...page()), afterwards);
    afterwards.forEach((run) => run());
  });
}

/** @param {HTMLElement} element @param {View} view @param {(() => unknown)[]} afterwards */
function update(element, { props, children }, afterwards) {
  const before = drawn.get(element);
  /** @type {Map<string, Text | HTMLElement>} */
  const nodes = new Map();
  children.forEach((child, slot) =>
    [child].flat().forEach((part, index) => {
      if (!part) return;
      const isText = typeof part === "string";
      const key = `${slot} ${isText ? index : `${part.tag} ${part.props.key ?? index}`}`;
      const node = before?.children.get(key) ?? (isText ? new Text() : document.createElement(part.tag));
      if (node instanceof HTMLElement && !isText) update(node, part, afterwards);
      else if (isText && node.nodeValue !== part) node.nodeValue = part;
      nodes.set(key, node);
    }),
  );
  drawn.set(element, { props, children: nodes });
  before?.children.forEach((node, key) => nodes.has(key) || node.remove());
  let next = element.firstChild;
  for (const node of nodes.values()) {
    if (node === next) next = node.nextSibling;
    else element.insertBefore(node, next);
  }
  for (const name of Object.keys({ ...before?.props, ...props })) assign(element, name, props);
  if (!before) afterwards.push(() => props.created?.(element));
}

/** @param {HTMLElement} element @param {string} name @param {Props} props */
function assign(element, name, props) {
  const value = props[name];
  if (name === "key" || name === "created") return;
  if (typeof value === "function") element.addEventListener(name, dispatch);
  else if (name === "style") Object.entries(props.style ?? {}).forEach((it) => element.style.setProperty(...it));
  else if (name === "value" || name === "checked") {
    if (Reflect.get(element, name) !== value) Reflect.set(element, name, value ?? "");
  } else if (value === false || value == null) element.removeAttribute(name);
  else if (element.getAttribute(name) !== (value === true ? "" : String(value))) {
    element.setAttribute(name, value === true ? "" : String(value));
  }
}

/** @this {HTMLElement} @param {Event} event */
function dispatch(event) {
  const handler = drawn.get(this)?.props[event.type];
  const result = typeof handler === "function" && handler(event);
  if (result instanceof Promise) result.finally(redraw);
  redraw();
}
