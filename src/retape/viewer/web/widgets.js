// Small parts that several screens use. Recorded content only ever becomes a text node.

import { useState } from "preact/hooks";
import { home, isObject } from "viewer/data.js";
import { count, counted } from "viewer/format.js";
import { html } from "viewer/ui.js";

const ITEMS = 100;

/** What stands in for a resource that has not come. */
export function Pending({ slot }) {
  if (!slot.error) return html`<p class="note" role="status">Loading…</p>`;
  return html`<p class="note problem" role="alert">${slot.error} <a href=${home}>Back to the start</a></p>`;
}

export const Badge = ({ kind }) => html`<span class="badge" data-kind=${kind}>${kind}</span>`;

export function Text({ text, lines = 14, mono = false }) {
  const [all, setAll] = useState(false);
  const cut = text
    .slice(0, lines * 120)
    .split("\n", lines)
    .join("\n");
  const hidden = text.length - cut.length > 40;
  return html`<div class=${mono ? "text mono" : "text"}>
    ${all || !hidden ? text : `${cut}… `}
    ${
      hidden &&
      html`<button class="plain" onClick=${() => setAll(!all)}>
      ${all ? "Show less" : `Show ${count(text.length - cut.length)} more characters`}
    </button>`
    }
  </div>`;
}

/** JSON as a tree, which is open to `depth` and draws only what is open. */
export function Tree({ value, depth = 2 }) {
  const [most, setMost] = useState(ITEMS);
  if (typeof value === "string") return html`<${Text} text=${value || '""'} lines=${8} mono />`;
  const entries = isObject(value) ? Object.entries(value) : [];
  if (!entries.length) return html`<span class="atom">${JSON.stringify(value)}</span>`;
  return html`<div class="tree">
    ${entries.slice(0, most).map(([name, item]) => html`<${Branch} key=${name} ...${{ name, item, depth }} />`)}
    ${
      entries.length > most &&
      html`<button class="plain" onClick=${() => setMost(most * 4)}>${count(entries.length - most)} more</button>`
    }
  </div>`;
}

function Branch({ name, item, depth }) {
  const size = isObject(item) ? Object.keys(item).length : 0;
  const [open, setOpen] = useState(depth > 1 && size <= 12);
  if (!size) return html`<div class="leaf"><span class="key">${name}</span><${Tree} value=${item} /></div>`;
  const preview = Array.isArray(item) ? counted(size, "item") : Object.keys(item).slice(0, 5).join(", ");
  return html`<details open=${open} onToggle=${(event) => setOpen(event.target.open)}>
    <summary><span class="key">${name}</span> ${!open && html`<span class="dim">${preview}</span>`}</summary>
    ${open && html`<${Tree} value=${item} depth=${depth - 1} />`}
  </details>`;
}

export function Copy({ what, text }) {
  const [done, setDone] = useState({});
  async function copy(event) {
    // Where the clipboard is refused, the text is at least selected.
    getSelection().selectAllChildren(event.currentTarget.previousElementSibling);
    const word = await navigator.clipboard.writeText(text).then(
      () => "Copied",
      () => "Selected",
    );
    setDone({ text, word });
  }
  return html`<div class="copy">
    <code>${text}</code>
    <button aria-label=${`Copy ${what}`} onClick=${copy}>${done.text === text ? done.word : "Copy"}</button>
  </div>`;
}

export function Facts({ facts }) {
  const known = Object.entries(facts).filter(([, value]) => value);
  return html`<dl class="facts">${known.map(([name, value]) => html`<dt>${name}</dt><dd>${value}</dd>`)}</dl>`;
}
