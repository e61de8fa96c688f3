// The report of `fork --all`: the figures before and after, the causes, and a row for each session.

import { useState } from "preact/hooks";
import { peek } from "viewer/data.js";
import { count, counted, dollars, seconds } from "viewer/format.js";
import { html, link, useTitle } from "viewer/ui.js";
import { Badge, Pending } from "viewer/widgets.js";

const FIGURES = {
  Sessions: (side) => count(side.sessions),
  "Same tools": (side) => (side.compared ? `${count(side.same_tools)} of ${count(side.compared)}` : ""),
  "Model calls": (side) => count(side.model_calls),
  "Tokens in": (side) => count(side.input_tokens),
  "Tokens out": (side) => count(side.output_tokens),
  Cost: (side) => dollars(side.cost_usd),
  "Model time": (side) => seconds(side.model_seconds),
  "Judge's mean": (side) => (side.judged ? String(+side.judge.toPrecision(3)) : ""),
};

const Table = ({ name, headings, rows }) =>
  html`<table aria-label=${name}>
    <thead>
      <tr>
        ${headings.map((heading) => html`<th>${heading}</th>`)}
      </tr>
    </thead>
    <tbody>
      ${rows.map((cells) => html`<tr>${cells.map((cell) => html`<td>${cell}</td>`)}</tr>`)}
    </tbody>
  </table>`;

function Report({ report }) {
  const [cause, setCause] = useState(null);
  useTitle("What if");
  const sides = ["before", "after", "control"].filter((name) => report[name]);
  const held = new Set(report.held);
  const diff = (row, side, text) => held.has(side?.id) && html`<a href=${link("compare", row.id, side.id)}>${text}</a>`;
  const causes = report.differences.map((found) => [
    html`<button
      aria-pressed=${found.cause === cause}
      onClick=${() => setCause(found.cause === cause ? null : found.cause)}
    >
      ${found.cause}
    </button>`,
    count(found.count),
    report.control && count(found.control),
  ]);
  const rows = report.sessions
    .filter((row) => cause === null || row.difference === cause)
    .map((row) => [
      row.name ?? row.id,
      html`<${Badge} kind=${row.status} />`,
      row.difference ?? row.reason,
      row.fork && `${dollars(row.before.cost_usd)} → ${dollars(row.after.cost_usd)}`,
      row.after?.judge_error ?? String(row.judge ?? ""),
      diff(row, row.after, "Diff"),
      diff(row, row.control, "Control"),
    ]);
  const figures = Object.entries(FIGURES).map(([name, cell]) => [name, ...sides.map((side) => cell(report[side]))]);
  return html`<header>
      <h1>What if${report.changes.length > 0 && `: ${report.changes.join(", ")}`}</h1>
      <span class="dim">${counted(report.counts.sessions, "session")}</span>
    </header>
    <main class="sheet">
      <${Table} name="Figures" headings=${["", ...sides]} rows=${figures} />
      ${causes.length > 0 &&
      html`<${Table} name="Causes" headings=${["First difference", "Forks", report.control && "Controls"]} rows=${causes} />`}
      <${Table} name="Sessions" headings=${["Session", "Status", "First difference", "Cost", "Judge", "", ""]} rows=${rows} />
    </main>`;
}

export function WhatIf() {
  const slot = peek(["what-if"]);
  return slot.value ? html`<${Report} report=${slot.value} />` : html`<header /><${Pending} slot=${slot} />`;
}
