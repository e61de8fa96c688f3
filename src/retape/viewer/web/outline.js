// What the page knows of a session. The outline comes a stretch at a time (see reading.py), and rows by the page.
// Until the outline has come to an event, that event counts as a step.

import { useEffect, useMemo, useReducer } from "preact/hooks";
import { load, peek } from "viewer/data.js";
import { countUpTo, range } from "viewer/ui.js";

// Laying out the timeline costs more as it grows, so it is done less often.
const redrawAfter = (spans) => 300 + spans / 10;

class Outline {
  read = 0;
  error = null;
  steps = [];
  errors = [];
  said = [];
  spans = [];
  replies = [];
  // The last event of each call, by its first.
  endOf = new Map();

  constructor({ manifest, pageSize }) {
    this.id = manifest.id;
    this.count = manifest.event_count;
    this.pageSize = pageSize;
  }

  add(stretch) {
    for (const key of ["steps", "errors", "said", "replies"]) this[key].push(...stretch[key]);
    for (const [first, lane, start, category, title, last, end, failed] of stretch.spans) {
      this.spans.push({ last, lane, start, end, category, title, failed });
      this.endOf.set(first, last);
    }
    this.read = stretch.read;
  }

  get complete() {
    return this.read >= this.count;
  }

  page(seq) {
    const name = ["page", this.id, Math.floor(seq / this.pageSize)];
    return peek(name, (page) => page.sketch && page.rows[0].seq < this.read);
  }

  /** Undefined until its page has come. */
  row(seq) {
    return seq >= 0 && seq < this.count ? this.page(seq).value?.rows[seq % this.pageSize] : undefined;
  }

  /** The events to list and step through: how many, the seq of each, and the last one that is not after a seq. */
  listing(everything) {
    const [steps, read] = everything || (this.complete && !this.steps.length) ? [[], 0] : [this.steps, this.read];
    return {
      length: steps.length + this.count - read,
      seqAt: (index) => steps[index] ?? read + index - steps.length,
      indexOf: (seq) => (seq < read ? countUpTo(steps, seq) - 1 : steps.length + seq - read),
    };
  }

  /** The last `most` events up to `seq` that add to the conversation, and whether there are earlier ones. */
  saidUpTo(seq, most) {
    if (seq >= this.read) {
      const near = range(Math.max(0, seq - this.pageSize), seq + 1).filter((each) => this.row(each)?.messages);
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
    let [wanted, drawn] = [true, performance.now()];
    async function follow() {
      for (let number = 0; wanted && number < session.stretches; number++) {
        outline.add(await load("stretch", outline.id, number));
        if (performance.now() - drawn > redrawAfter(outline.spans.length)) {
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
