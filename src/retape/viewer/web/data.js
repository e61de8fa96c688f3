// Resources, named as in library.py. They come from the server, or in a report from the page itself.

import { useLayoutEffect, useReducer } from "preact/hooks";

const KEPT = 400;

/** An id or a clock reading can have more digits than a JavaScript number, and must be shown as it was. */
export function parse(text) {
  if (!JSON.rawJSON || !/[:,[] ?-?\d{16}/.test(text)) return JSON.parse(text);
  const isHuge = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, { source }) => (isHuge(value) ? JSON.rawJSON(source) : value));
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

export async function load(kind, ...parts) {
  if (isReport) {
    const resource = embedded.resources[JSON.stringify([kind, ...parts])];
    if (resource === undefined) throw new Error("This report does not hold that.");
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
