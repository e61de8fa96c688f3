// Small parts that several screens use. Recorded content only ever becomes a text node.

import { useContext, useState } from "preact/hooks";
import { home, isObject, isReport, parsed } from "viewer/data.js";
import { count, counted } from "viewer/format.js";
import { Sought, textOf } from "viewer/matching.js";
import { html, withQuery } from "viewer/ui.js";

const ITEMS = 100;
// JSON of more characters than this starts folded.
const LONG = 600;

/** What stands in for a resource that has not come. */
export function Pending({ slot }) {
  if (!slot.error) return html`<p class="note" role="status">Loading…</p>`;
  return html`<p class="note problem" role="alert">${slot.error} <a href=${home}>Back to the start</a></p>`;
}

export const Badge = ({ kind }) => html`<span class="badge" data-kind=${kind}>${kind}</span>`;

/** Each tag leads to the sessions that have it, where there is a list of them. */
export function Tags({ tags }) {
  const address = (tag) => (isReport ? undefined : withQuery("#/", { tag }));
  const texts = Object.entries(tags).map((pair) => pair.join("="));
  return texts.map((tag) => html` <a class="badge tag" href=${address(tag)} title=${tag}>${tag}</a>`);
}

/** A state that the user sets, and that starts again from `initial` when that changes. */
function useChoice(initial) {
  const [chosen, choose] = useState({});
  return [chosen.initial === initial ? chosen.value : initial, (value) => choose({ initial, value })];
}

export function Text({ text, lines = 14, mono = false }) {
  const sought = useContext(Sought);
  const [all, setAll] = useChoice(Boolean(sought?.test(text)));
  const marked = (shown) =>
    sought ? shown.split(sought).map((part, at) => (at % 2 ? html`<mark>${part}</mark>` : part)) : shown;
  const cut = text
    .slice(0, lines * 120)
    .split("\n", lines)
    .join("\n");
  const hidden = text.length - cut.length > 40;
  return html`<div class=${mono ? "text mono" : "text"}>
    ${marked(all || !hidden ? text : `${cut}… `)}
    ${
      hidden &&
      html`<button class="plain" onClick=${() => setAll(!all)}>
      ${all ? "Show less" : `Show ${count(text.length - cut.length)} more characters`}
    </button>`
    }
  </div>`;
}

/** Text that a program made. If it is long JSON, it is a tree. */
export function Output({ text, lines }) {
  const value = text.length > LONG / 2 ? parsed(text) : text;
  return value === text
    ? html`<${Text} text=${text} lines=${lines} mono />`
    : html`<${Tree} value=${value} depth=${1} />`;
}

/** JSON as a tree, whose short branches are open to `depth`. It draws only what is open. */
export function Tree({ value, depth = 2 }) {
  const sought = useContext(Sought);
  const [most, setMost] = useState(depth > 1 ? ITEMS : ITEMS / 4);
  if (typeof value === "string") return html`<${Output} text=${value || '""'} lines=${8} />`;
  const entries = isObject(value) ? Object.entries(value) : [];
  if (!entries.length) return html`<span class="atom">${JSON.stringify(value)}</span>`;
  const shown = entries.filter(([, item], at) => at < most || sought?.test(textOf(item)));
  return html`<div class="tree">
    ${shown.map(([name, item]) => html`<${Branch} key=${name} ...${{ name, item, depth }} />`)}
    ${
      entries.length > shown.length &&
      html`<button class="plain" onClick=${() => setMost(most * 4)}>${count(entries.length - shown.length)} more</button>`
    }
  </div>`;
}

function Branch({ name, item, depth }) {
  const size = isObject(item) ? Object.keys(item).length : 0;
  const sought = useContext(Sought);
  const isShort = depth > 1 && size > 0 && size <= 12 && JSON.stringify(item).length <= LONG;
  const [open, setOpen] = useChoice(isShort || Boolean(size && sought?.test(textOf(item))));
  if (!size) return html`<div class="leaf"><span class="key">${name}</span><${Tree} value=${item} /></div>`;
  const preview = Array.isArray(item) ? counted(size, "item") : Object.keys(item).slice(0, 5).join(", ");
  return html`<details open=${open}>
    <summary onClick=${(event) => (event.preventDefault(), setOpen(!open))}>
      <span class="key">${name}</span> ${!open && html`<span class="dim">${preview}</span>`}
    </summary>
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

/** Each row is a list of cells. A column whose heading is among `numbers` is set to the right. */
export function Table({ name, headings, rows, numbers = [] }) {
  const [most, setMost] = useState(2 * ITEMS);
  const kind = (at) => (numbers.includes(headings[at]) ? "number" : at ? "" : "name");
  const label = (at) => (kind(at) === "number" ? headings[at] : null);
  const cell = (content, at) => html`<td class=${kind(at)} data-name=${label(at)}>${content || null}</td>`;
  return html`<table class="wrapping" aria-label=${name}>
      <thead><tr>${headings.map((heading, at) => html`<th class=${kind(at)}>${heading}</th>`)}</tr></thead>
      <tbody>${rows.slice(0, most).map((cells) => html`<tr>${cells.map(cell)}</tr>`)}</tbody>
    </table>
    ${rows.length > most && html`<button onClick=${() => setMost(most * 4)}>Show more</button>`}`;
}
