// The files that a session holds: what each was when the run met it, and how the run left it.

import { useState } from "preact/hooks";
import { peek } from "viewer/data.js";
import { counted } from "viewer/format.js";
import { html, link } from "viewer/ui.js";
import { Pending, Text } from "viewer/widgets.js";

const AT_ONCE = 200;
const AUTHORS = {
  program: "the program",
  logging: "logging",
  others: "tools or children",
  both: "the program, and tools or children",
};

/** A version, as in model/held.py. */
export function Content({ version: { kind, body, withheld, target, entries } }) {
  const note = (text) => html`<div class="dim">${text}</div>`;
  if (kind === "absent") return note("Nothing was at this path.");
  if (kind === "link") return note(`A link to ${target}`);
  if (entries) return html`<${Text} text=${entries.map(([name]) => name).join("\n")} mono />`;
  if (kind === "folder") return note("A folder that the program did not list.");
  if (!body) return note(`Its content is not held: ${withheld || "the program did not read it"}.`);
  if (body.blocks.some(({ text }) => text === undefined || text.includes("\0")))
    return note("Its content is not text.");
  return html`<${Text} text=${body.blocks.map(({ text }) => text).join("") || "(empty)"} lines=${30} mono />`;
}

const described = ({ kind, size }) =>
  ["file", "database"].includes(kind) ? `${kind}, ${counted(size, "byte")}` : kind;

function File({ outline, path, versions, left }) {
  const [open, setOpen] = useState(false);
  function version({ seq, first, ...rest }) {
    const row = outline.row(seq);
    return html`<div class="part">
      <h4>
        ${first ? "Before the run" : "After a tool or a child"}: ${described(rest)} ·${" "}
        <a href=${link("session", outline.id, seq)}>event ${seq}</a>
      </h4>
      ${row ? html`<${Content} version=${row.payload} />` : html`<${Pending} slot=${outline.page(seq)} />`}
    </div>`;
  }
  const before = versions[0]?.first && `${described(versions[0])} before the run`;
  const after = left && `${left.digest ? "written" : "changed or removed"} by ${AUTHORS[left.by ?? "program"]}`;
  return html`<details class="file" onToggle=${(event) => setOpen(event.target.open)}>
    <summary><code>${path}</code> <span class="dim">${[before, after].filter(Boolean).join(" · ")}</span></summary>
    ${open && versions.map(version)}
    ${open && left?.text && html`<div class="part"><h4>As it was left</h4><${Text} text=${left.text} mono /></div>`}
  </details>`;
}

export function Files({ outline }) {
  const slot = peek(["files", outline.id]);
  const [most, setMost] = useState(AT_ONCE);
  if (!slot.value) return html`<${Pending} slot=${slot} />`;
  if (!slot.value.length) return html`<p class="note">This session holds no files.</p>`;
  return html`<main class="sheet" aria-label="Files">
    <p class="dim">A replay sees ${counted(slot.value.length, "path")} as the recording did.</p>
    ${slot.value.slice(0, most).map((file) => html`<${File} key=${file.path} outline=${outline} ...${file} />`)}
    ${slot.value.length > most && html`<button onClick=${() => setMost(most * 4)}>Show more</button>`}
  </main>`;
}
