// One session: its heading, and under that the run, its analysis or its files.

import { useMemo, useState } from "preact/hooks";
import { Analysis } from "viewer/analysis.js";
import { peek } from "viewer/data.js";
import { Detail } from "viewer/detail.js";
import { Events } from "viewer/events.js";
import { Files } from "viewer/files.js";
import { count, counted, dollars, label, took } from "viewer/format.js";
import { Marked } from "viewer/marks.js";
import { Sought, patternOf } from "viewer/matching.js";
import { useOutline } from "viewer/outline.js";
import { Search, useMatches } from "viewer/search.js";
import { State } from "viewer/state.js";
import { Timeline } from "viewer/timeline.js";
import { Transport } from "viewer/transport.js";
import { clamp, countUpTo, html, link, usePlace, useQuery, useSettled, useTitle } from "viewer/ui.js";
import { Badge, Pending, Tags } from "viewer/widgets.js";

function Heading({ session: { manifest, status, hasParent }, outline, screen }) {
  // Prices take a while to load, and the timeline comes first.
  const [cost] = (outline.isDrawn && manifest.input_tokens && peek(["costs", [manifest.id]]).value) || [null];
  const tokens =
    manifest.models.length && `${count(manifest.input_tokens)} tokens in, ${count(manifest.output_tokens)} out`;
  const facts = [
    manifest.models.join(", "),
    counted(manifest.event_count, "event"),
    tokens,
    cost !== null && dollars(cost),
    took(manifest),
  ];
  const tab = (name, text) => html`<a href=${link(name, manifest.id)} aria-current=${screen === name}>${text}</a>`;
  return html`<header>
    <h1 title=${manifest.command.join(" ")}>${label(manifest)}</h1>
    <${Badge} kind=${status} />
    <span class="dim grow">${facts.filter(Boolean).join(" · ")} <${Tags} tags=${manifest.tags} /></span>
    <nav>
      ${tab("session", "Run")} ${tab("analysis", "Analysis")}
      ${(outline.types["system:held"] || outline.types["system:left"]) && tab("files", "Files")}
      ${hasParent && html`<a href=${link("compare", manifest.parent, manifest.id)}>Compare with parent</a>`}
    </nav>
  </header>`;
}

function Divergence({ found, go }) {
  const { seq, type, location, path, detail, sides } = found;
  const where = Number.isInteger(seq) && html` at <button class="plain" onClick=${() => go(seq)}>event ${seq}</button>`;
  return html`<div>
    <strong>The last replay diverged${where}</strong>${": "}
    ${[location, path, detail || type].filter(Boolean).join(" · ")}
    ${
      sides &&
      html`<dl class="facts">
      <dt>recorded</dt><dd><${Marked} runs=${sides[0]} which=${0} /></dd>
      <dt>now</dt><dd><${Marked} runs=${sides[1]} which=${1} /></dd>
    </dl>`
    }
  </div>`;
}

function Run({ session, outline, route }) {
  const { manifest, divergences } = session;
  const [place, move] = usePlace(["session", manifest.id], route, divergences[0]?.seq ?? session.lastStep);
  const [query, setQuery] = useQuery(route);
  const { find = "", only, all } = query;
  const isTyped = useSettled(find) === find;
  const pattern = useMemo(() => (isTyped ? patternOf(find) : null), [find, isTyped]);
  const matches = useMatches(outline, pattern);
  const kept = useMemo(
    () => outline.kept(only, all),
    [only, all, outline.isDrawn, outline.steps.length, outline.failures.size],
  );
  const go = (seq) => move(clamp(seq, 0, outline.count - 1));
  const seq = clamp(place, 0, outline.count - 1);
  const shared = { session, outline, seq, go, listing: outline.listing(only === "matches" ? matches.seqs : kept) };
  const search = { text: find, setText: (find) => setQuery({ find }), matches, seq, go, hasPlace: route.place };
  const isMatch = matches.seqs[countUpTo(matches.seqs, seq) - 1] === seq;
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
          <${Transport} ...${shared}><${Search} ...${search} /><//>
          <div class="panes">
            <${Events} ...${{ ...shared, matches, query, setQuery }} />
            <${Sought.Provider} value=${isMatch ? pattern : null}>
              <${State} ...${shared} />
              <${Detail} ...${shared} />
            <//>
          </div>`
    }
  </main>`;
}

export const TABS = { session: Run, analysis: Analysis, files: Files };

function Opened({ session, route }) {
  const outline = useOutline(session);
  useTitle(label(session.manifest));
  return html`<${Heading} session=${session} outline=${outline} screen=${route.screen} />
    <${TABS[route.screen]} ...${{ session, outline, route }} />`;
}

export function Session({ route }) {
  const [slot] = useState(() => peek(["session", route.names[0]]));
  return slot.value
    ? html`<${Opened} session=${slot.value} route=${route} />`
    : html`<header /><${Pending} slot=${slot} />`;
}
