// The scrubber, and the buttons and keys that move the position.

import { useEffect, useMemo, useState } from "preact/hooks";
import { count, counted } from "viewer/format.js";
import { clamp, countUpTo, html, useKeys } from "viewer/ui.js";

const SPEEDS = [0.25, 0.5, 1, 2, 4, 16, 64];
// At 1×, a step is shown for as long as it took, but long enough to be seen, and a lunch break is not sat through.
const [SHORTEST_SECONDS, LONGEST_SECONDS] = [0.15, 3];

export function Transport({ outline, seq, go, listing, children }) {
  const [playing, setPlaying] = useState(false);
  const [speed, setSpeed] = useState(1);
  const index = listing.indexOf(seq);
  const at = (wanted) => (wanted >= 0 && wanted < listing.length ? listing.seqAt(wanted) : undefined);
  const [next, previous] = [at(index + 1), at(at(index) === seq ? index - 1 : index)];
  const [row, nextRow] = [outline.row(seq), outline.row(next)];
  // Fetched ahead, so that crossing into another page does not wait for it.
  [-20, 20].forEach((ahead) => outline.row(at(index + ahead)));

  useEffect(() => {
    if (next === undefined) setPlaying(false);
    if (!playing || !row || !nextRow) return;
    const wait = clamp(nextRow.time - row.time, SHORTEST_SECONDS, LONGEST_SECONDS) / speed;
    const timer = setTimeout(() => go(next), wait * 1000);
    return () => clearTimeout(timer);
  }, [playing, speed, row, nextRow, next]);

  const to = (target) => () => target !== undefined && go(target);
  function toggle() {
    if (!playing && next === undefined) to(at(0))();
    setPlaying(!playing);
  }
  const shift = (by) => () => setSpeed(SPEEDS[SPEEDS.indexOf(speed) + by] ?? speed);
  const errors = useMemo(() => outline.failuresInTime(), [outline.failures.size, outline.read]);
  const total = errors.reduce((sum, each) => sum + each.count, 0);
  const time = outline.failures.get(seq)?.time ?? row?.time;
  const after = (error) => (time === undefined ? 0 : error.time - time) || error.seq - seq;
  const nextError = (errors.find((error) => after(error) > 0) ?? errors[0])?.seq;
  const previousError = (errors.findLast((error) => after(error) < 0) ?? errors.at(-1))?.seq;
  useKeys({
    ArrowRight: to(next),
    j: to(next),
    ArrowLeft: to(previous),
    k: to(previous),
    Home: to(at(0)),
    End: to(at(listing.length - 1)),
    " ": toggle,
    "+": shift(1),
    "-": shift(-1),
    e: to(nextError),
    E: to(previousError),
    c: to(row?.cause),
  });

  return html`<div class="bar transport">
    <button aria-label="Step back" title="Step back (←)" onClick=${to(previous)}>←</button>
    <button class="play" title="Space" onClick=${toggle}>${playing ? "Pause" : "Play"}</button>
    <button aria-label="Step" title="Step (→)" onClick=${to(next)}>→</button>
    <select aria-label="Speed" value=${speed} onChange=${(event) => setSpeed(Number(event.target.value))}>
      ${SPEEDS.map((each) => html`<option value=${each}>${each}×</option>`)}
    </select>
    <input
      class="grow"
      type="range"
      aria-label="Position"
      aria-valuetext=${`event ${seq}`}
      max=${listing.length - 1}
      value=${index}
      onInput=${(event) => go(listing.seqAt(Number(event.target.value)))}
    />
    <span class="position">step ${count(index + 1)} of ${count(listing.length)}</span>
    <button title="e" disabled=${!total} onClick=${to(nextError)}>
      ${total ? `Next of ${counted(total, "error")}` : "No errors"}${!outline.complete && " so far"}
    </button>
    ${children}
  </div>`;
}
