// A drift report: the grid of transcripts by turns, and under it the comparison of the chosen turn.

import { useLayoutEffect, useRef } from "preact/hooks";
import { Line, Sides } from "viewer/compare.js";
import { peek } from "viewer/data.js";
import { count, counted } from "viewer/format.js";
import { Message } from "viewer/messages.js";
import { html, link, range, useKeys, useTitle } from "viewer/ui.js";
import { Badge, Pending } from "viewer/widgets.js";

const address = ({ row, turn }) => link("drift", row + 1, turn + 1);

function Turn({ report: { runtimes, transcripts }, row, turn }) {
  const slot = peek(["turn", row, turn]);
  if (!slot.value) return html`<${Pending} slot=${slot} />`;
  const { prompt, difference, sides, lines } = slot.value;
  const { name, drift, unstable } = transcripts[row];
  const side = ({ session, seq, usage, seconds }, which) => {
    const href = session && link("session", session, ...(seq === null ? [] : [seq]));
    return { name: runtimes[which], href, seconds, ...usage };
  };
  return html`<section class="turn" aria-label="Turn">
    <h2>${name}, turn ${turn + 1} <${Badge} kind=${drift[turn]} /></h2>
    ${difference && html`<p>They first differ at <code>${difference.path}</code>.</p>`}
    ${unstable[turn]?.length > 0 && html`<p>Differed from itself when repeated: ${unstable[turn].join(", ")}.</p>`}
    <${Message} message=${{ role: "user", parts: [{ type: "text", text: prompt }] }} />
    <${Sides} sides=${sides.map(side)} />
    ${lines.map((line) => html`<${Line} line=${line} />`)}
  </section>`;
}

function Grid({ transcripts, chosen }) {
  const turns = range(0, Math.max(0, ...transcripts.map(({ drift }) => drift.length)));
  const cell = (row, turn, kind) =>
    kind &&
    html`<a href=${address({ row, turn })} aria-current=${row === chosen?.row && turn === chosen?.turn}>
      <${Badge} kind=${kind} />
    </a>`;
  return html`<table>
    <thead>
      <tr>
        <th>Transcript</th>
        <th class="number">Change in tokens</th>
        ${turns.map((turn) => html`<th>Turn ${turn + 1}</th>`)}
      </tr>
    </thead>
    <tbody>
      ${transcripts.map(
        ({ name, drift, error, token_change }, row) => html`<tr>
          <th scope="row">${name}</th>
          <td class="number">${!error && `${token_change > 0 ? "+" : ""}${count(token_change)}`}</td>
          ${
            error
              ? html`<td class="problem" colspan=${turns.length}>${error}</td>`
              : turns.map((turn) => html`<td>${cell(row, turn, drift[turn])}</td>`)
          }
        </tr>`,
      )}
    </tbody>
  </table>`;
}

function Report({ report, route }) {
  const cells = report.transcripts.flatMap(({ drift }, row) => drift.map((kind, turn) => ({ row, turn, kind })));
  const drifted = cells.filter(({ kind }) => kind !== "none");
  const [row, turn] = route.names.map((number) => number - 1);
  const chosen = cells.find((cell) => cell.row === row && cell.turn === turn) ?? drifted[0] ?? cells[0];
  const grid = useRef();
  useLayoutEffect(
    () => grid.current.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" }),
    [route],
  );
  const toFirst = (among) => () => {
    const found = among.find(({ kind }) => kind !== "none");
    if (found) location.hash = address(found);
  };
  const at = cells.indexOf(chosen);
  useKeys({ n: toFirst(cells.slice(at + 1)), p: toFirst(cells.slice(0, at).reverse()) });
  useTitle("Drift");
  return html`<header>
      <h1>Drift between ${report.runtimes.join(" and ")}</h1>
      <span class="dim">${count(drifted.length)} of ${counted(cells.length, "turn")} drifted</span>
    </header>
    <main class="sheet">
      <div class="grid" ref=${grid}><${Grid} transcripts=${report.transcripts} chosen=${chosen} /></div>
      ${chosen && html`<${Turn} key=${at} report=${report} row=${chosen.row} turn=${chosen.turn} />`}
    </main>`;
}

export function Drift({ route }) {
  const slot = peek(["drift"]);
  return slot.value
    ? html`<${Report} report=${slot.value} route=${route} />`
    : html`<header /><${Pending} slot=${slot} />`;
}
