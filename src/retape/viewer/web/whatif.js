// The report of `fork --all`: the figures before and after, the causes, and a row for each session.

import { sessionLink } from "viewer/compare.js";
import { holds, peek } from "viewer/data.js";
import { count, counted, dollars, seconds } from "viewer/format.js";
import { html, link, useQuery, useTitle } from "viewer/ui.js";
import { Badge, Pending, Table } from "viewer/widgets.js";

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

function Figures({ report }) {
  const sides = ["before", "after", "control"].filter((name) => report[name]);
  const rows = Object.entries(FIGURES).map(([name, cell]) => [name, ...sides.map((side) => cell(report[side]))]);
  const known = rows.filter(([, ...cells]) => cells.some(Boolean));
  return html`<${Table} name="Figures" headings=${["", ...sides]} numbers=${sides} rows=${known} />`;
}

function Causes({ report, cause, choose }) {
  const counts = report.control ? ["Forks", "Controls"] : ["Forks"];
  const rows = report.differences.map((found) => [
    html`<button class="plain" aria-pressed=${found.cause === cause} onClick=${() => choose(found.cause)}>
      ${found.cause}
    </button>`,
    ...[found.count, found.control].slice(0, counts.length).map(count),
  ]);
  return html`<h2>First differences</h2>
    <${Table} name="Causes" headings=${["Cause", ...counts]} numbers=${counts} rows=${rows} />`;
}

function sessionRow(row) {
  const diff = (side, text) =>
    side && holds("comparison", row.id, side.id) && html`<a href=${link("compare", row.id, side.id)}>${text}</a> `;
  // A page holds only so many pairs.
  const command = row.fork && html`<code>retape view ${row.id} ${row.fork}</code>`;
  return [
    html`<a href=${sessionLink(row.id)}>${row.name ?? row.id}</a>`,
    html`<${Badge} kind=${row.status} />`,
    row.difference ?? (row.reason || (row.fork && "none")),
    row.fork && `${dollars(row.before.cost_usd)} → ${dollars(row.after.cost_usd)}`,
    row.after?.judge_error ? html`<span class="text problem">${row.after.judge_error}</span>` : String(row.judge ?? ""),
    html`${diff(row.after, "Diff") || command}${diff(row.control, "(control)")}`,
  ];
}

function Report({ report, route }) {
  const [{ cause }, setQuery] = useQuery(route);
  useTitle("What if");
  const choose = (chosen) => setQuery({ cause: chosen === cause ? "" : chosen });
  const rows = report.sessions.filter((row) => !cause || row.difference === cause).map(sessionRow);
  const { sessions, ...statuses } = report.counts;
  const counts = Object.entries(statuses).flatMap(([status, number]) => (number ? `${count(number)} ${status}` : []));
  const spent = report.spent_usd !== null && ` · ${dollars(report.spent_usd)} spent`;
  const headings = ["Session", "Status", "First difference", "Cost", "Judge", ""];
  return html`<header>
      <h1>What if${report.changes.length > 0 && `: ${report.changes.join(", ")}`}</h1>
      <span class="dim grow">
        ${counted(sessions, "session")}: ${counts.join(", ")}${spent}
      </span>
    </header>
    <main class="sheet report">
      ${report.stopped && html`<p class="problem" role="alert">Stopped early: ${report.stopped}</p>`}
      <${Figures} report=${report} />
      ${report.differences.length > 0 && html`<${Causes} report=${report} cause=${cause} choose=${choose} />`}
      <h2>Sessions ${cause && html`<button class="plain" onClick=${() => choose(cause)}>Show all</button>`}</h2>
      <${Table} name="Sessions" headings=${headings} numbers=${["Cost", "Judge"]} rows=${rows} />
    </main>`;
}

export function WhatIf({ route }) {
  const slot = peek(["what-if"]);
  return slot.value
    ? html`<${Report} report=${slot.value} route=${route} />`
    : html`<header /><${Pending} slot=${slot} />`;
}
