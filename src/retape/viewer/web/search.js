// Searching inside a run. The page searches its own rows, so a report needs no server for it.

import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { load } from "viewer/data.js";
import { count } from "viewer/format.js";
import { saidIn, textOf } from "viewer/matching.js";
import { countUpTo, html, range, useKeys } from "viewer/ui.js";

const PAGES_IN_STRETCH = 5;
// What was printed, and the files that are held. Chunks are searched where they are joined.
const QUIET_TEXT = new Set(["system:output", "system:held"]);

function textOfRow(row) {
  // A reply's body is its message again, in pieces.
  const rest = [row.errors, row.payload, row.asked, row.messages ? "" : row.body];
  return [row.seq, `${saidIn(row)}\0${textOf(rest)}`];
}

async function textsOf({ id, count, pageSize }, stretch) {
  // Pages are only sketches until their stretch has been read.
  await load("stretch", id, stretch);
  const first = stretch * PAGES_IN_STRETCH;
  const numbers = range(first, Math.min(first + PAGES_IN_STRETCH, Math.ceil(count / pageSize)));
  const pages = await Promise.all(numbers.map((number) => load("page", id, number)));
  const rows = pages.flatMap((page) => page.rows);
  return rows.filter((row) => !row.quiet || QUIET_TEXT.has(row.type)).map(textOfRow);
}

/** The `seqs` of the events that match so far, and whether the search `isDone`. */
export function useMatches(outline, pattern) {
  const texts = useMemo(() => [], [outline]);
  const [found, setFound] = useState({});
  useEffect(() => {
    let [wanted, seqs] = [Boolean(pattern), []];
    async function follow() {
      for (let number = 0; wanted && number < outline.stretches; number++) {
        const rows = await (texts[number] ??= textsOf(outline, number));
        const more = rows.filter(([, text]) => pattern.test(text)).map(([seq]) => seq);
        if (wanted && more.length) setFound({ pattern, seqs: (seqs = seqs.concat(more)) });
      }
      if (wanted) setFound({ pattern, seqs, isDone: true });
    }
    follow().catch((error) => wanted && setFound({ pattern, seqs, error: error.message }));
    return () => (wanted = false);
  }, [outline, pattern]);
  return pattern && found.pattern === pattern ? found : { pattern, seqs: [] };
}

/** A new search goes to its first match, unless it came with an address that names a position. */
export function Search({ text, setText, matches: { pattern, seqs, isDone, error }, seq, go, hasPlace }) {
  const box = useRef();
  const shown = useRef(hasPlace ? pattern : null);
  useLayoutEffect(() => {
    if (!seqs.length || shown.current === pattern) return;
    shown.current = pattern;
    go(seqs[0]);
  }, [pattern, seqs.length > 0]);

  const passed = countUpTo(seqs, seq);
  const next = () => seqs.length && go(seqs[passed] ?? seqs[0]);
  const previous = () => seqs.length && go(seqs.at(countUpTo(seqs, seq - 1) - 1));
  useKeys({ "/": () => (box.current.focus(), box.current.select()), n: next, p: previous, N: previous });
  function onKeyDown(event) {
    if (event.key === "Enter") (event.shiftKey ? previous : next)();
    if (event.key !== "Escape") return;
    // Some browsers would empty the box.
    event.preventDefault();
    box.current.blur();
  }
  const total = `${count(seqs.length)}${isDone ? "" : "+"}`;
  const found = seqs[passed - 1] === seq ? `${count(passed)} of ${total}` : `${total} found`;
  return html`<div class="find" role="search">
    <input
      type="search"
      ref=${box}
      aria-label="Search this run"
      placeholder="Search this run"
      value=${text}
      onInput=${(event) => setText(event.target.value)}
      onKeyDown=${onKeyDown}
    />
    ${
      text.trim() &&
      html`<span class="dim" role="status">${error ?? (seqs.length ? found : isDone ? "No match" : "Searching…")}</span>
      <button aria-label="Previous match" title="p" disabled=${!seqs.length} onClick=${previous}>↑</button>
      <button aria-label="Next match" title="n or Enter" disabled=${!seqs.length} onClick=${next}>↓</button>`
    }
  </div>`;
}
