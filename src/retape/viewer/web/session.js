// One session: its heading, and under that either time travel or the analysis.

import { useState } from "preact/hooks";
import { Analysis } from "viewer/analysis.js";
import { peek } from "viewer/data.js";
import { Detail } from "viewer/detail.js";
import { Events } from "viewer/events.js";
import { count, counted, label, took } from "viewer/format.js";
import { useOutline } from "viewer/outline.js";
import { State } from "viewer/state.js";
import { Timeline } from "viewer/timeline.js";
import { Transport } from "viewer/transport.js";
import { clamp, html, link, usePlace, useTitle } from "viewer/ui.js";
import { Badge, Pending } from "viewer/widgets.js";

function Heading({ session: { manifest, status, hasParent }, screen }) {
  const tokens =
    manifest.models.length && `${count(manifest.input_tokens)} tokens in, ${count(manifest.output_tokens)} out`;
  const facts = [manifest.models.join(", "), counted(manifest.event_count, "event"), tokens, took(manifest)];
  const tab = (name, text) => html`<a href=${link(name, manifest.id)} aria-current=${screen === name}>${text}</a>`;
  return html`<header>
    <h1 title=${manifest.command.join(" ")}>${label(manifest)}</h1>
    <${Badge} kind=${status} />
    <span class="dim grow">${facts.filter(Boolean).join(" · ")}</span>
    <nav>
      ${tab("session", "Run")} ${tab("analysis", "Analysis")}
      ${hasParent && html`<a href=${link("compare", manifest.parent, manifest.id)}>Compare with parent</a>`}
    </nav>
  </header>`;
}

/** The excerpts are already cut around one change, so what lies between their common ends is that change. */
function Excerpt({ name, text, other, tag }) {
  const [words, others] = [text, other].map((each) => each.split(/(\s+)/));
  let [head, tail] = [0, 0];
  while (head < words.length && words[head] === others[head]) head++;
  while (head + tail < Math.min(words.length, others.length) && words.at(-1 - tail) === others.at(-1 - tail)) tail++;
  const part = (first, stop) => words.slice(first, stop).join("");
  const stop = words.length - tail;
  return html`<dt>${name}</dt>
    <dd class="mono">${part(0, head)}<${tag}>${part(head, stop)}<//>${part(stop)}</dd>`;
}

function Divergence({ found, go }) {
  const { seq, type, location, path, detail, excerpt } = found;
  const where = Number.isInteger(seq) && html` at <button class="plain" onClick=${() => go(seq)}>event ${seq}</button>`;
  return html`<div>
    <strong>The last replay diverged${where}</strong>${": "}
    ${[location, path, detail || type].filter(Boolean).join(" · ")}
    ${
      excerpt &&
      html`<dl class="facts">
      <${Excerpt} name="recorded" text=${excerpt[0]} other=${excerpt[1]} tag="del" />
      <${Excerpt} name="now" text=${excerpt[1]} other=${excerpt[0]} tag="ins" />
    </dl>`
    }
  </div>`;
}

function Run({ session, outline, route }) {
  const { manifest, divergences } = session;
  const [place, move] = usePlace(["session", manifest.id], route, divergences[0]?.seq ?? session.lastStep);
  const [everything, setEverything] = useState(false);
  const go = (seq) => move(clamp(seq, 0, outline.count - 1));
  const seq = clamp(place, 0, outline.count - 1);
  const shared = { session, outline, seq, go, listing: outline.listing(everything) };
  const problems = [manifest.error && `The program ended with ${manifest.error}`, outline.error].filter(Boolean);
  return html`<main class="run">
    ${
      divergences.length + problems.length > 0 &&
      html`<div class="banner" role="alert">
      ${divergences.map((found) => html`<${Divergence} found=${found} go=${go} />`)}
      ${problems.map((problem) => html`<div>${problem}</div>`)}
    </div>`
    }
    ${
      outline.count === 0
        ? html`<p class="note">This session has no events.</p>`
        : html`<${Timeline} ...${shared} />
          <${Transport} ...${shared} />
          <div class="panes">
            <${Events} ...${shared} everything=${everything} setEverything=${setEverything} />
            <${State} ...${shared} />
            <${Detail} ...${shared} />
          </div>`
    }
  </main>`;
}

function Opened({ session, route }) {
  const outline = useOutline(session);
  useTitle(label(session.manifest));
  return html`<${Heading} session=${session} screen=${route.screen} />
    <${route.screen === "analysis" ? Analysis : Run} ...${{ session, outline, route }} />`;
}

export function Session({ route }) {
  const [slot] = useState(() => peek(["session", route.names[0]]));
  return slot.value
    ? html`<${Opened} session=${slot.value} route=${route} />`
    : html`<header /><${Pending} slot=${slot} />`;
}
