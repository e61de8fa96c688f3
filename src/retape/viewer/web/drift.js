// A drift report: each transcript with its turns, and under it the comparison of the chosen turn.

import { useLayoutEffect, useRef } from "preact/hooks";
import { Line, Sides } from "viewer/compare.js";
import { peek } from "viewer/data.js";
import { count, counted } from "viewer/format.js";
import { Message } from "viewer/messages.js";
import { html, link, useKeys, useTitle } from "viewer/ui.js";
import { Badge, Pending } from "viewer/widgets.js";

const address = ({ row, turn }) => link("drift", row + 1, turn + 1);

function Turn({ report: { runtimes, transcripts }, row, turn }) {
  const slot = peek(["turn", row, turn]);
  if (!slot.value) return html`<${Pending} slot=${slot} />`;
  const { prompt, difference, sides, lines } = slot.value;
  const { name, drift, unstable } = transcripts[row];
  const first = { seq: null, type: "They first differ at" };
  const side = ({ session, seq, usage, seconds }, which) => {
    const href = session && link("session", session, ...(seq === null ? [] : [seq]));
    return { name: runtimes[which], href, seconds, ...usage };
  };
  return html`<section class="turn" aria-label="Turn">
    <h2>${name}, turn ${turn + 1} <${Badge} kind=${drift[turn]} /></h2>
    ${unstable[turn]?.length > 0 && html`<p>Differed from itself when repeated: ${unstable[turn].join(", ")}.</p>`}
    <${Message} message=${{ role: "user", parts: [{ type: "text", text: prompt }] }} />
    <${Sides} sides=${sides.map(side)} />
    ${difference && html`<${Line} line=${{ kind: "changed", a: first, b: first, changes: [difference] }} />`}
    ${lines.map((line) => html`<${Line} line=${line} />`)}
  </section>`;
}

function Grid({ transcripts, chosen }) {
  function cell(row, turn, kind) {
    const isChosen = row === chosen?.row && turn === chosen?.turn;
    const name = `Turn ${turn + 1}: ${kind}`;
    const attributes = { href: address({ row, turn }), title: name, "aria-label": name, "aria-current": isChosen };
    return html`<a class="badge" data-kind=${kind} ...${attributes}>${turn + 1}${kind !== "none" && ` ${kind}`}</a>`;
  }
  const firstDrift = (row, turn, drift) =>
    turn ? html`<a href=${address({ row, turn: turn - 1 })}>turn ${turn}, ${drift[turn - 1]}</a>` : "none";
  return html`<table class="wrapping">
    <thead>
      <tr>
        <th>Transcript</th>
        <th>First drift</th>
        <th class="number">Change in tokens</th>
        <th>Turns</th>
      </tr>
    </thead>
    <tbody>
      ${transcripts.map(
        ({ name, drift, first_drift_at_turn: first, error, token_change }, row) => html`<tr>
          <th scope="row" class="name">${name}</th>
          <td class="nowrap" data-name="first drift">${error ? "not run" : firstDrift(row, first, drift)}</td>
          <td class="number" data-name="tokens">${!error && `${token_change > 0 ? "+" : ""}${count(token_change)}`}</td>
          <td class=${error ? "problem" : ""}>
            ${error ?? html`<div class="turns">${drift.map((kind, turn) => cell(row, turn, kind))}</div>`}
          </td>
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
