// The timeline: a row for each lane, and a bar for each call. Only what is in sight is drawn, and bars that fall on the
// same pixel are drawn once.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { laneName, seconds } from "viewer/format.js";
import { clamp, countUpTo, html, range, useSize } from "viewer/ui.js";

const [ROW, MARGIN, MOST_ROWS, THINNEST, TICK, LETTER] = [20, 14, 8, 3, 80, 6.7];
const IDLE_SECONDS = 30;
const CLOCK_ERROR_SECONDS = 0.002;

/** Maps a time to its place on the axis. A long wait in which nothing ran, as for the user, is cut short. */
function axisOf(spans) {
  const [resumed, places, cuts] = [[spans[0]?.start ?? 0], [0], []];
  const place = (time) => {
    const piece = Math.max(0, countUpTo(resumed, time) - 1);
    return Math.min(places[piece] + time - resumed[piece], places[piece + 1] ?? Infinity);
  };
  let busyUntil = resumed[0];
  for (const { start, end } of spans) {
    if (start - busyUntil > IDLE_SECONDS) {
      cuts.push({ place: place(busyUntil) + 0.5, seconds: start - busyUntil });
      places.push(place(busyUntil) + 1);
      resumed.push(start);
    }
    busyUntil = Math.max(busyUntil, end);
  }
  const elapsed = (at) => {
    const piece = Math.max(0, countUpTo(places, at) - 1);
    return resumed[piece] + at - places[piece] - resumed[0];
  };
  return { place, elapsed, cuts, length: Math.max(place(busyUntil), 0.001) };
}

/** A lane takes more than one row where its own calls overlap. */
function layOut(unsorted) {
  const spans = unsorted.toSorted((one, other) => one.start - other.start);
  const axis = axisOf(spans);
  const lanes = new Map();
  for (const span of spans) {
    if (!lanes.has(span.lane)) lanes.set(span.lane, []);
    const rows = lanes.get(span.lane);
    const isFree = (row) => span.end === span.start || row.busyUntil <= span.start + CLOCK_ERROR_SECONDS;
    const row = rows.find(isFree) ?? (rows.length < MOST_ROWS ? null : rows.at(-1));
    const bar = { span, from: axis.place(span.start), to: axis.place(span.end) };
    if (!row) rows.push({ lane: span.lane, first: !rows.length, bars: [bar], busyUntil: span.end });
    else Object.assign(row, { busyUntil: Math.max(row.busyUntil, span.end) }).bars.push(bar);
  }
  return { axis, rows: [...lanes.values()].flat() };
}

function Bar({ span, failed, left, width, y, go }) {
  const words = span.end > span.start ? `${seconds(span.end - span.start)} · ${span.title}` : span.title;
  return html`<g class="span" data-category=${failed ? "error" : span.category} onClick=${() => go(span.last)}>
    <title>${words}</title>
    <rect x=${left} y=${y + 2} width=${width} height=${ROW - 4} rx="2" />
    ${width > 44 && html`<text x=${left + 4} y=${y + 14}>${words.slice(0, (width - 8) / LETTER)}</text>`}
  </g>`;
}

function barsOf(row, y, x, [labels, right], failures, go) {
  const drawn = [];
  const edges = { true: -Infinity, false: -Infinity };
  for (const { span, from, to } of row.bars) {
    const [left, end, failed] = [Math.max(x(from), labels), Math.min(x(to), right), failures.has(span.last)];
    if (x(to) < labels || left > right || end < edges[failed]) continue;
    const width = Math.max(end - left - 1, THINNEST);
    edges[failed] = left + width + 1;
    drawn.push({ span, failed, left, width, y, go });
  }
  // Failures go last, so that nothing covers them.
  return drawn.sort((one, other) => one.failed - other.failed).map((bar) => html`<${Bar} ...${bar} />`);
}

export function Timeline({ outline, seq, go }) {
  const [box, latestGo] = [useRef(), useRef()];
  latestGo.current = go;
  const { width } = useSize(box);
  const [top, setTop] = useState(0);
  const [zoom, setZoom] = useState(1);
  const [panned, setPanned] = useState({ by: 0 });
  const { axis, rows } = useMemo(() => layOut(outline.spans), [outline.spans]);

  const row = outline.row(seq);
  const now = row && outline.isDrawn ? clamp(axis.place(row.time), 0, axis.length) : null;
  const [labels, right, shown] = [width > 600 ? 170 : 76, width - MARGIN, axis.length / zoom];
  // Zoomed in, the view follows the position half a screen at a time, so that most steps redraw no bar.
  const centre = Math.round(((now ?? 0) / shown) * 2) * (shown / 2);
  const by = panned.centre === centre ? panned.by : 0;
  const from = clamp(centre - shown / 2 + by, 0, axis.length - shown);
  const x = (place) => labels + ((place - from) / shown) * (right - labels);
  function pan(event) {
    const pixels = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
    setPanned({ centre, by: from - centre + shown / 2 + (pixels / width) * shown });
  }

  useLayoutEffect(() => {
    const y = rows.findIndex((each) => each.lane === row?.lane) * ROW;
    if (y >= 0) box.current.scrollTop = clamp(box.current.scrollTop, y - (MOST_ROWS - 1) * ROW, y);
  }, [row?.lane, rows]);

  const first = Math.floor(top / ROW);
  const drawing = useMemo(() => {
    const jump = (target) => latestGo.current(target);
    return html`<g>
      ${rows.slice(first, first + MOST_ROWS + 1).map((each, at) => {
        const y = (first + at) * ROW;
        return html`${
          each.first &&
          html`<line class="rule" x1="0" x2=${width} y1=${y} y2=${y} />
          <text class="lane" x="12" y=${y + 14}>
            <title>${each.lane}</title>${laneName(each.lane).slice(Math.ceil((16 - labels) / LETTER))}
          </text>`
        }
        ${barsOf(each, y, x, [labels, right], outline.failures, jump)}`;
      })}
    </g>`;
  }, [rows, first, from, shown, width, outline.failures.size]);

  const height = Math.max(rows.length, 1) * ROW;
  const inSight = (place) => place !== null && place >= from && place <= from + shown * 1.001;
  const parts = outline.isDrawn ? clamp(Math.floor((right - labels) / TICK), 1, 6) : 0;
  const ticks = range(0, parts).map((tick) => from + (shown * tick) / parts);
  return html`<section class="timeline" aria-label="Timeline" aria-busy=${!outline.isDrawn}>
    <div class="axis">
      <button aria-label="Zoom out" disabled=${zoom === 1} onClick=${() => setZoom(zoom / 4)}>−</button>
      <button aria-label="Zoom in" disabled=${zoom > 1e5} onClick=${() => setZoom(zoom * 4)}>+</button>
      ${outline.isDrawn ? zoom > 1 && width > 600 && `${zoom}×` : "Loading…"}
      ${ticks.map((tick) => html`<span style=${{ left: `${x(tick)}px` }}>${seconds(axis.elapsed(tick))}</span>`)}
    </div>
    <div
      class="lanes"
      ref=${box}
      style=${{ maxHeight: `${MOST_ROWS * ROW}px` }}
      onScroll=${(event) => setTop(event.target.scrollTop)}
      onWheel=${pan}
    >
      <svg width=${width} height=${height}>
        ${axis.cuts
          .filter((cut) => inSight(cut.place))
          .slice(0, 200)
          .map(
            (cut) => html`<line class="cut" x1=${x(cut.place)} x2=${x(cut.place)} y2=${height}>
              <title>${seconds(cut.seconds)} in which nothing ran</title>
            </line>`,
          )}
        ${drawing} ${inSight(now) && html`<line class="now" x1=${x(now)} x2=${x(now)} y2=${height} />`}
      </svg>
    </div>
  </section>`;
}
