// Resources, named as in library.py. They come from the server, or in a report from the page itself.

import { useLayoutEffect, useReducer } from "preact/hooks";

const KEPT = 400;

/** An id or a clock reading can have more digits than a JavaScript number, and must be shown as it was. */
export function parse(text) {
  if (!JSON.rawJSON || !/[:,[] ?-?\d{16}/.test(text)) return JSON.parse(text);
  const isHuge = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, { source }) => (isHuge(value) ? JSON.rawJSON(source) : value));
}

/** The object or list that a text spells in JSON, or else that text. */
export function parsed(text) {
  try {
    return /^\s*[[{]/.test(text) ? parse(text) : text;
  } catch {
    return text;
  }
}

const embedded = parse(document.getElementById("data").textContent);
export const isReport = "resources" in embedded;
export const home = embedded.home ?? "#/";

export const isObject = (value) => typeof value === "object" && value !== null && !JSON.isRawJSON?.(value);

/** Undoes store/pieces.py. */
function unpack(payload) {
  // A span is a range of pieces, or the number of a piece that is itself a list of spans.
  const expand = (span) =>
    Array.isArray(span) ? embedded.pieces.slice(span[0], span[1] + 1) : embedded.pieces[span].flatMap(expand);
  const restore = (value) => {
    if (!isObject(value) || Array.isArray(value)) return value;
    if ("$piece" in value) return embedded.pieces[value.$piece];
    return value.$pieces.flatMap(expand);
  };
  const whole = { ...payload };
  if ("headers" in whole) whole.headers = restore(whole.headers);
  for (const key of ["body", "arguments"]) {
    if (isObject(whole[key]) && !Array.isArray(whole[key])) {
      whole[key] = Object.fromEntries(Object.entries(whole[key]).map(([name, value]) => [name, restore(value)]));
    }
  }
  return whole;
}

const held = (...name) => embedded.resources[JSON.stringify(name)];

/** Whether there is such a resource to lead to. A server has them all. */
export const holds = (...name) => !isReport || held(...name) !== undefined;

/** Does one of the edits of edits.py, to `root.state`. */
function edit(root, [path, ...change]) {
  const [value, head, tail] = structuredClone(change);
  const steps = ["state", ...path];
  const last = steps.pop();
  const parent = steps.reduce((outer, step) => outer[step], root);
  // Assigning to `__proto__` would make no field.
  const field = { enumerable: true, configurable: true, writable: true };
  const set = (item) => Object.defineProperty(parent, last, { value: item, ...field });
  const old = parent[last];
  if (!change.length) delete parent[last];
  else if (head === undefined) set(value);
  else if (typeof old === "string") set(old.slice(0, head) + value + old.slice(old.length - tail));
  else [...value, ...old.splice(head).slice(tail ? -tail : Infinity)].forEach((item) => old.push(item));
}

function stateAt(id, seq) {
  const root = {};
  for (const each of held("states", id)) {
    if (each <= seq) held("state", id, each).edits.forEach((one) => edit(root, one));
  }
  return root.state ?? null;
}

export async function load(kind, ...parts) {
  if (isReport) {
    const resource = held(kind, ...parts);
    if (resource === undefined) throw new Error("This report does not hold that.");
    if (kind === "state") return { state: stateAt(...parts), changes: resource.changes };
    return kind === "call" ? unpack(resource) : resource;
  }
  const response = await fetch(`/api/${kind}?with=${encodeURIComponent(JSON.stringify(parts))}`).catch(() => {
    throw new Error("The viewer has stopped. Run retape view again, and reload this page.");
  });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return parse(text);
}

const slots = new Map();
const listeners = new Set();

function fill(slot, name) {
  slot.loading = true;
  load(...name)
    .then((value) => Object.assign(slot, { value, error: undefined }))
    .catch((error) => Object.assign(slot, { error: error.message }))
    .finally(() => {
      slot.loading = false;
      listeners.forEach((listener) => listener());
    });
}

/** The `{value, error}` of a resource so far. The first look starts loading it, as does one at a stale value. */
export function peek(name, isStale = () => false) {
  const key = JSON.stringify(name);
  const slot = slots.get(key) ?? {};
  const wanted = !slots.has(key) || (!slot.loading && !slot.error && isStale(slot.value));
  // A Map keeps the order of insertion, so its first key is the one that was used longest ago.
  slots.delete(key);
  slots.set(key, slot);
  if (slots.size > KEPT) slots.delete(slots.keys().next().value);
  if (wanted) fill(slot, name);
  return slot;
}

export const forget = () => slots.clear();

/** Render again whenever a resource arrives. */
export function useArrivals() {
  const [, render] = useReducer((count) => count + 1, 0);
  useLayoutEffect(() => {
    listeners.add(render);
    return () => listeners.delete(render);
  }, []);
}
