// One side of a difference, in the runs of words.py.

import { useState } from "preact/hooks";
import { count } from "viewer/format.js";
import { html } from "viewer/ui.js";

const CONTEXT = 200;
const SIGNS = { "\n": "↵\n", "\t": "→\t", " ": "·" };
// Spaces that are alone or in a row, and whatever else takes no room or looks like a space.
const UNSEEN = /^ $| {2,}|[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]|[^\S ]/gu;

const sign = (character) => SIGNS[character] ?? `\\u{${character.codePointAt(0).toString(16)}}`;
const visible = (text) => text.replace(UNSEEN, (unseen) => [...unseen].map(sign).join(""));

/** The middle of a long shared run is folded, so that the changes stay in sight. */
function Shared({ text }) {
  const [all, setAll] = useState(false);
  if (all || text.length <= 3 * CONTEXT) return text;
  const hidden = count(text.length - 2 * CONTEXT);
  return html`${text.slice(0, CONTEXT)}${" "}
    <button class="plain" onClick=${() => setAll(true)}>… ${hidden} more characters …</button>
    ${" "}${text.slice(-CONTEXT)}`;
}

/** `which` is 0 for the first side, and 1 for the second. */
export function Marked({ runs, which }) {
  const run = ([text, differs]) =>
    differs ? html`<${which ? "ins" : "del"}>${visible(text)}<//>` : html`<${Shared} text=${text} />`;
  return html`<div class="text mono">${runs.length ? runs.map(run) : html`<span class="dim">(empty)</span>`}</div>`;
}
