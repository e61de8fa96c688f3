// What the page knows of a session: its outline (see outline.py), then what each stretch adds to that (reading.py), and
// rows by the page. Until the outline has come, every event counts as a step.

import { useEffect, useMemo, useReducer } from "preact/hooks";
import { load, peek } from "viewer/data.js";
import { countUpTo, range } from "viewer/ui.js";

const REDRAW_MS = 500;

const byTime = (one, other) => one.time - other.time || one.seq - other.seq;

class Outline {
  isDrawn = false;
  read = 0;
  error = null;
  steps = [];
  types = {};
  lanes = {};
  said = [];
  spans = [];
  replies = [];
  // The last event of each call, by its first.
  endOf = new Map();
  // Each event that tells of failures, as its `seq`, its `time` and their `count`.
  failures = new Map();

  constructor({ manifest, pageSize, stretches }) {
    Object.assign(this, { id: manifest.id, count: manifest.event_count, pageSize, stretches });
  }

  draw({ steps, types, lanes, spans, errors }) {
    Object.assign(this, { steps, types, lanes, isDrawn: true });
    this.spans = spans.map(([first, lane, start, category, title, last, end]) => {
      this.endOf.set(first, last);
      return { last, lane, start, end, category, title };
    });
    this.#fail(errors);
  }

  add(stretch) {
    for (const key of ["steps", "said", "replies"]) this[key].push(...stretch[key]);
    this.#fail(stretch.errors);
    this.read = stretch.read;
  }

  #fail(errors) {
    for (const [seq, time, count = 1] of errors) this.failures.set(seq, { seq, time, count });
  }

  get complete() {
    return this.read >= this.count;
  }

  /** A transcript may hold one subagent's events after another's, so this is not the order of their seqs. */
  failuresInTime() {
    return [...this.failures.values()].sort(byTime);
  }

  page(seq) {
    const name = ["page", this.id, Math.floor(seq / this.pageSize)];
    return peek(name, (page) => page.sketch && page.rows[0].seq < this.read);
  }

  /** Undefined until its page has come. */
  row(seq) {
    return seq >= 0 && seq < this.count ? this.page(seq).value?.rows[seq % this.pageSize] : undefined;
  }

  /** The seqs that a filter of the event list keeps: `errors`, `lane NAME`, a type, or a family such as `llm:*`. */
  kept(filter, everything) {
    const inOrder = (seqs) => seqs.sort((one, other) => one - other);
    if (!this.isDrawn) return null;
    if (!filter) return everything || !this.steps.length ? null : inOrder([...this.steps]);
    if (filter === "errors") return inOrder([...this.failures.keys()]);
    const own = (table, key) => (Object.hasOwn(table, key) ? table[key] : []);
    if (filter.startsWith("lane ")) return own(this.lanes, filter.slice(5));
    if (!filter.endsWith(":*")) return own(this.types, filter);
    const family = Object.entries(this.types).filter(([type]) => type.startsWith(filter.slice(0, -1)));
    const steps = new Set(this.steps);
    return inOrder(family.flatMap(([, seqs]) => seqs).filter((seq) => everything || steps.has(seq)));
  }

  /** Some `seqs`, or all events, to step through: how many, the seq of each, and the last that is not after a seq. */
  listing(seqs) {
    if (!seqs) return { length: this.count, seqAt: (index) => index, indexOf: (seq) => seq };
    return { length: seqs.length, seqAt: (index) => seqs[index], indexOf: (seq) => countUpTo(seqs, seq) - 1 };
  }

  /** The last `most` events up to `seq` that add to the conversation, and whether there are earlier ones. */
  saidUpTo(seq, most) {
    if (seq >= this.read) {
      const says = (each) => this.row(each)?.messages || this.row(each)?.frame;
      const near = range(Math.max(0, seq - this.pageSize), seq + 1).filter(says);
      return { seqs: near.slice(-most), more: near.length > most };
    }
    const stop = countUpTo(this.said, seq);
    return { seqs: this.said.slice(Math.max(0, stop - most), stop), more: stop > most };
  }
}

export function useOutline(session) {
  const outline = useMemo(() => new Outline(session), [session.manifest.id]);
  const [, render] = useReducer((count) => count + 1, 0);
  useEffect(() => {
    let [wanted, drawn] = [true, -Infinity];
    async function follow() {
      const drawing = await load("outline", outline.id);
      for (let number = 0; wanted && number < outline.stretches; number++) {
        const stretch = await load("stretch", outline.id, number).finally(() => number || outline.draw(drawing));
        outline.add(stretch);
        if (performance.now() - drawn > REDRAW_MS) {
          render();
          drawn = performance.now();
        }
      }
    }
    follow()
      .catch((error) => (outline.error = error.message))
      .finally(render);
    return () => (wanted = false);
  }, [outline]);
  return outline;
}
