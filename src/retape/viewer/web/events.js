// The list of events. Only the rows in sight exist, and only their pages are fetched.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { seconds } from "viewer/format.js";
import { clamp, html, range, useSize } from "viewer/ui.js";

const ROW = 26;

export function Events({ outline, seq, go, listing, everything, setEverything }) {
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
  }, [index, height]);

  const first = Math.floor(top / ROW);
  const inSight = height ? range(first, Math.min(listing.length, first + Math.ceil(height / ROW) + 1)) : [];
  function item(at) {
    const own = listing.seqAt(at);
    const row = outline.row(own);
    return html`<div
      key=${own}
      role="option"
      aria-selected=${own === seq}
      data-category=${row?.error ? "error" : row?.quiet ? "system" : row?.category}
      style=${{ top: `${at * ROW}px`, height: `${ROW}px` }}
      onClick=${() => go(own)}
    >
      <span class="seq">${own}</span><span class="type">${row?.type}</span><span class="grow">${row?.title}</span>
      ${row?.duration > 0 && html`<span class="dim">${seconds(row.duration)}</span>`}
    </div>`;
  }
  return html`<section class="events" aria-label="Events">
    <div class="caption">
      <h2 class="grow">Events</h2>
      <label>
        <input type="checkbox" checked=${everything} onChange=${() => setEverything(!everything)} /> Chunks and
        bookkeeping
      </label>
    </div>
    <div class="body" ref=${box} onScroll=${(event) => setTop(event.target.scrollTop)}>
      <div role="listbox" aria-label="Events" style=${{ height: `${listing.length * ROW}px` }}>
        ${inSight.map(item)}
      </div>
    </div>
  </section>`;
}
