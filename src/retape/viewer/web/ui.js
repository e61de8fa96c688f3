// Templates, and the hooks that tie a component to the keyboard, the address and its own size.

import htm from "htm";
import { h } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

export const html = htm.bind(h);

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
export const range = (first, stop) => Array.from({ length: Math.max(0, stop - first) }, (_, at) => first + at);

/** How many of the sorted `numbers` are `limit` or less. */
export function countUpTo(numbers, limit) {
  let [low, high] = [0, numbers.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (numbers[middle] <= limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

export const link = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

/** An address with the filters that are set. */
export function withQuery(address, query) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return text ? `${address}?${text}` : address;
}

/** The address's path, and what follows its first question mark. */
export const addressParts = (address) => address.match(/^([^?]*)(.*)$/s).slice(1);

/** The filters that the address holds, and a function to change some. That adds nothing to the browser's history. */
export function useQuery(route) {
  const [changed, setChanged] = useState(null);
  const query = changed?.route === route ? changed.query : route.query;
  function change(some) {
    setChanged({ route, query: { ...query, ...some } });
    history.replaceState(null, "", withQuery(addressParts(location.hash)[0] || route.path, { ...query, ...some }));
  }
  return [query, change];
}

/** Listen to the window with the handler of the latest render. */
export function useWindowEvent(type, handler) {
  const latest = useRef();
  latest.current = handler;
  useLayoutEffect(() => {
    const listener = (event) => latest.current(event);
    addEventListener(type, listener);
    return () => removeEventListener(type, listener);
  }, [type]);
}

/** `actions` maps a key to a function. Keys that mean something to the focused control are left to it. */
export function useKeys(actions) {
  useWindowEvent("keydown", (event) => {
    const typing = event.target.matches("input[type=search], select");
    const pressing = event.key === " " && event.target.matches("button, summary, input[type=checkbox]");
    if (typing || pressing || event.ctrlKey || event.metaKey || event.altKey || !actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  });
}

/** A number that the address holds, after `parts`. Moving it adds nothing to the browser's history. */
export function usePlace(parts, given, fallback) {
  const parsed = /^\d+$/.test(given.place ?? "") ? Number(given.place) : fallback;
  const [moved, setMoved] = useState(null);
  const timer = useRef();
  const written = useRef(0);
  useLayoutEffect(() => () => clearTimeout(timer.current), [given]);
  function move(place) {
    setMoved({ given, place });
    // Browsers refuse an address that changes many times a second, as it would while playing.
    clearTimeout(timer.current);
    const write = () => {
      written.current = performance.now();
      history.replaceState(null, "", link(...parts, place) + addressParts(location.hash)[1]);
    };
    if (performance.now() - written.current > 300) write();
    else timer.current = setTimeout(write, 300);
  }
  return [moved?.given === given ? moved.place : parsed, move];
}

/** A value as it was when it last stayed the same for a moment. */
export function useSettled(value, milliseconds = 200) {
  const [settled, setSettled] = useState(value);
  useLayoutEffect(() => {
    const timer = setTimeout(() => setSettled(value), milliseconds);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}

export function useSize(ref) {
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const element = ref.current;
    const measure = () => setSize({ width: element.clientWidth, height: element.clientHeight });
    const observer = new ResizeObserver(measure);
    measure();
    observer.observe(element);
    return () => observer.disconnect();
  }, []);
  return size;
}

/** Scroll a box, and nothing around it, if an element in it is below what it shows. */
export function reveal(box, element) {
  const top = element ? element.getBoundingClientRect().top - box.getBoundingClientRect().top : 0;
  if (top > box.clientHeight - 30) box.scrollTop += top - box.clientHeight / 2;
}

export function useTitle(title) {
  useLayoutEffect(() => void (document.title = `${title} · retape`), [title]);
}
