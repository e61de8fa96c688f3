// Two sessions side by side, in the lines of comparison.py.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { holds, peek } from "viewer/data.js";
import { count, counted, dollars, label, seconds } from "viewer/format.js";
import { Marked } from "viewer/marks.js";
import { clamp, countUpTo, html, link, range, useKeys, usePlace, useTitle } from "viewer/ui.js";
import { Pending, Text } from "viewer/widgets.js";

const REACH = 30;
const MARKS = { same: "", changed: "~", missing: "−", added: "+" };

/** Undefined in a report that does not hold the session. */
export const sessionLink = (id, ...seq) => (holds("session", id) ? link("session", id, ...seq) : undefined);

function Side({ side, id, changes = [], which }) {
  if (!side) return html`<div class="side absent"></div>`;
  return html`<div class="side">
    <h3>${side.seq !== null && html`<a href=${sessionLink(id, side.seq)}>${side.seq}</a> `}${side.type}</h3>
    ${side.title && html`<${Text} text=${side.title} lines=${8} />`}
    ${changes.map(
      ([path, ...runs]) => html`<div class="part">
        ${path && html`<h4>${path}</h4>`}
        <${Marked} runs=${runs[which]} which=${which} />
      </div>`,
    )}
  </div>`;
}

export function Line({ line, ids = [], current }) {
  return html`<div class="line" data-kind=${line.kind} aria-current=${current}>
    <span class="mark" title=${line.kind}>${MARKS[line.kind]}</span>
    <${Side} side=${line.a} which=${0} id=${ids[0]} changes=${line.changes} />
    <${Side} side=${line.b} which=${1} id=${ids[1]} changes=${line.changes} />
  </div>`;
}

/** Each side is a `name`, with the `href` of its session if there is one, and its figures. */
export function Sides({ sides }) {
  return html`<div class="line sides">
    <span></span>
    ${sides.map(
      (side) => html`<div class="side">
        <strong>${side.href ? html`<a href=${side.href}>${side.name}</a>` : side.name}</strong>${" "}
        <span class="dim">
          ${count(side.input_tokens ?? 0)} tokens in, ${count(side.output_tokens ?? 0)} out · ${seconds(side.seconds)}
          ${side.cost_usd > 0 && ` · ${dollars(side.cost_usd)}`}
        </span>
      </div>`,
    )}
  </div>`;
}

function Compared({ comparison: { a, b, count: total, pageSize, differences }, route }) {
  const ids = [a.id, b.id];
  const [place, move] = usePlace(["compare", ...ids], route, differences[0] ?? 0);
  const at = clamp(place, 0, total - 1);
  const [wider, setWider] = useState({});
  const { before, after } = wider.at === at ? wider : { before: REACH, after: REACH };
  const box = useRef();
  useTitle(`${label(a)} and ${label(b)}`);

  const shown = range(Math.max(0, at - before), Math.min(total, at + after));
  const slots = shown.map((index) => peek(["lines", ...ids, Math.floor(index / pageSize)]));
  const waiting = slots.find((slot) => !slot.value);
  useLayoutEffect(() => {
    if (wider.at !== at) box.current.querySelector("[aria-current=true]")?.scrollIntoView({ block: "start" });
  }, [at, !waiting]);

  const passed = countUpTo(differences, at);
  const [next, previous] = [differences[passed], differences[countUpTo(differences, at - 1) - 1]];
  const to = (target) => () => target !== undefined && move(target);
  useKeys({ n: to(next), p: to(previous) });
  const widen = (text, change) =>
    html`<button onClick=${() => setWider({ at, before, after, ...change })}>${text}</button>`;
  const current = passed > 0 ? at : null;
  const status = differences.length
    ? `Difference ${passed} of ${count(differences.length)}`
    : `The same: ${counted(total, "step")} in each`;
  const line = (index, nth) =>
    slots[nth].value &&
    html`<${Line} key=${index} line=${slots[nth].value[index % pageSize]} ids=${ids} current=${index === current} />`;
  return html`<header>
      <h1>Compare</h1>
      <span class="dim grow" role="status">${status}</span>
      <button title="p" disabled=${previous === undefined} onClick=${to(previous)}>Previous</button>
      <button title="n" disabled=${next === undefined} onClick=${to(next)}>Next</button>
    </header>
    <main class="lines" ref=${box}>
      <${Sides} sides=${[a, b].map((side) => ({ ...side, name: label(side), href: sessionLink(side.id) }))} />
      ${at > before && widen("Show earlier", { before: before + 2 * REACH })} ${shown.map(line)}
      ${waiting && html`<${Pending} slot=${waiting} />`}
      ${at + after < total && widen("Show later", { after: after + 2 * REACH })}
    </main>`;
}

export function Compare({ route }) {
  const slot = peek(["comparison", ...route.names]);
  return slot.value
    ? html`<${Compared} comparison=${slot.value} route=${route} />`
    : html`<header /><${Pending} slot=${slot} />`;
}
