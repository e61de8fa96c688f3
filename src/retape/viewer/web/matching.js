// What it means for recorded data to hold the text that is being searched for.

import { createContext } from "preact";
import { isObject, parsed } from "viewer/data.js";

// Encoded data, and the marks of store/pieces.py.
const NOT_TEXT = new Set(["base64", "signature", "encrypted_content", "headers", "$piece", "$pieces"]);

/** The pattern being searched for, if there is one. Text that holds it is unfolded and marked. */
export const Sought = createContext(null);

/** It matches in any case, and any white space matches any other. */
export function patternOf(text = "") {
  const words = text.split(/\s+/).filter(Boolean);
  const escaped = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
  return words.length ? new RegExp(`(${escaped.join("\\s+")})`, "iu") : null;
}

/** The texts and numbers in some JSON, and in the JSON inside its texts, where escapes would hide them. */
export function textOf(value) {
  if (typeof value === "string") {
    const inside = value.includes("\\") ? parsed(value) : value;
    return inside === value ? value : `${value}\0${textOf(inside)}`;
  }
  if (!isObject(value)) return value === undefined || value === null ? "" : JSON.stringify(value);
  if (value.type === "image") return "";
  return Object.entries(value)
    .map(([name, item]) => (NOT_TEXT.has(name) ? "" : textOf(item)))
    .join("\0");
}

/** What a row adds to the conversation. */
export function saidIn({ messages = [], frame }) {
  const parts = messages.flatMap((message) => message.parts ?? []);
  return textOf([frame?.[1], parts.map((part) => [part.text, part.name, part.arguments, part.content])]);
}
