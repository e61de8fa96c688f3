// The list of events. Only the rows in sight exist, and only their pages are fetched.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { count, seconds } from "viewer/format.js";
import { clamp, countUpTo, html, range, useSize } from "viewer/ui.js";

const ROW = 26;
const MOST_OPTIONS = 300;

function Filter({ outline: { types, lanes }, value, choose }) {
  const groups = useMemo(() => {
    const names = Object.keys(types).sort();
    const families = Map.groupBy(names, (name) => name.split(":")[0]);
    const whole = [...families].filter(([, members]) => members.length > 1).map(([name]) => [`${name}:*`, `${name}:*`]);
    const option = (value, name, seqs) => [value, `${name} (${count(seqs.length)})`];
    const byLane = Object.entries(lanes).map(([name, seqs]) => option(`lane ${name}`, name, seqs));
    return Object.entries({
      Type: [...whole, ...names.map((name) => option(name, name, types[name]))].slice(0, MOST_OPTIONS),
      Lane: byLane.length > 1 ? byLane.slice(0, MOST_OPTIONS) : [],
    }).map(
      ([label, options]) =>
        options.length > 0 &&
        html`<optgroup label=${label}>
          ${options.map(([value, text]) => html`<option value=${value}>${text}</option>`)}
        </optgroup>`,
    );
  }, [types]);
  // The keys step again at once, instead of changing the choice.
  const onChange = ({ target }) => (choose(target.value), target.blur());
  return html`<select aria-label="Filter" value=${value} onChange=${onChange}>
    <option value="">All events</option>
    <option value="errors">Errors</option>
    <option value="matches">Matches of the search</option>
    ${groups}
  </select>`;
}

export function Events({ outline, seq, go, listing, matches, query: { only = "", all }, setQuery }) {
  const box = useRef();
  const { height } = useSize(box);
  const [top, setTop] = useState(0);
  const index = listing.indexOf(seq);
  useLayoutEffect(() => {
    const now = box.current.scrollTop;
    const nearest = clamp(now, (index + 3) * ROW - height, (index - 2) * ROW);
    // A step scrolls as little as it can, and a jump lands in the middle.
    box.current.scrollTop = Math.abs(nearest - now) > 3 * ROW ? index * ROW - height / 2 : nearest;
    setTop(box.current.scrollTop);
  }, [index, height, only]);

  const first = Math.floor(top / ROW);
  const inSight = height ? range(first, Math.min(listing.length, first + Math.ceil(height / ROW) + 1)) : [];
  function item(at) {
    const own = listing.seqAt(at);
    const row = outline.row(own);
    return html`<div
      key=${own}
      role="option"
      aria-selected=${own === seq}
      data-match=${matches.seqs[countUpTo(matches.seqs, own) - 1] === own}
      data-category=${row?.errors ? "error" : row?.quiet ? "system" : row?.category}
      style=${{ top: `${at * ROW}px`, height: `${ROW}px` }}
      onClick=${() => go(own)}
    >
      <span class="seq">${own}</span><span class="type">${row?.type}</span><span class="grow">${row?.title}</span>
      ${row?.cut && html`<span class="problem">cut</span>`}
      ${row?.duration > 0 && html`<span class="dim">${seconds(row.duration)}</span>`}
    </div>`;
  }
  return html`<section class="events" aria-label="Events">
    <div class="caption">
      <${Filter} outline=${outline} value=${only} choose=${(only) => setQuery({ only })} />
      <label>
        <input type="checkbox" checked=${Boolean(all)} onChange=${() => setQuery({ all: all ? "" : "1" })} /> Chunks and
        bookkeeping
      </label>
    </div>
    <div class="body" ref=${box} onScroll=${(event) => setTop(event.target.scrollTop)}>
      ${!listing.length && html`<p class="note">No event fits.</p>`}
      <div role="listbox" aria-label="Events" style=${{ height: `${listing.length * ROW}px` }}>
        ${inSight.map(item)}
      </div>
    </div>
  </section>`;
}
