// The selected event. For any event of a call, that is the whole call: what was new, the request and the response.

import { parse, peek } from "viewer/data.js";
import { count, seconds, when } from "viewer/format.js";
import { Message } from "viewer/messages.js";
import { html } from "viewer/ui.js";
import { Copy, Facts, Pending, Tree } from "viewer/widgets.js";

const MOST_NEW = 30;

const Section = ({ name, children }) => html`<section aria-label=${name}><h3>${name}</h3>${children}</section>`;
const messagesOf = (row) => (row.messages ?? []).slice(-MOST_NEW).map((each) => html`<${Message} message=${each} />`);

function parsed(body) {
  try {
    return parse(body);
  } catch {
    return body;
  }
}

function tokens({ input_tokens = 0, output_tokens = 0, cached_tokens }) {
  const cached = cached_tokens ? ` (${count(cached_tokens)} cached)` : "";
  return `${count(input_tokens)} in${cached}, ${count(output_tokens)} out`;
}

function Call({ row, start, end, request }) {
  const { location, ...asked } = request.value ?? {};
  const answer = end && { ...end.head, ...end.payload, ...(end.body && { body: parsed(end.body) }) };
  const earlier = (start?.messages?.length ?? 0) - MOST_NEW;
  return html`
    ${row !== start && row !== end && html`<${Section} name="Payload"><${Tree} value=${row.payload} /><//>`}
    ${
      start?.category === "llm" &&
      html`<${Section} name="New in its context">
      ${earlier > 0 && html`<p class="dim">The request has ${count(earlier)} more before these.</p>`}
      ${start.messages ? messagesOf(start) : html`<p class="dim">No message is new since the last call.</p>`}
    <//>`
    }
    <${Section} name="Request">
      ${request.value ? html`<${Tree} value=${asked} />` : html`<${Pending} slot=${request} />`}
    <//>
    ${end && html`<${Section} name="Response">${messagesOf(end)}<${Tree} value=${answer} depth=${1} /><//>`}
  `;
}

/** An event that is no effect, as those of a transcript are. A tool's result is shown with its call. */
function Plain({ row, cause, result }) {
  const call = cause?.type === "tool:call" && cause.payload;
  return html`
    ${call && html`<${Section} name="Request"><${Tree} value=${call} /><//>`}
    ${row.messages && html`<${Section} name="Message">${messagesOf(row)}<//>`}
    <${Section} name="Payload"><${Tree} value=${row.payload} depth=${3} /><//>
    ${result && result !== row && html`<${Section} name="Response">${messagesOf(result)}<//>`}
  `;
}

function Shown({ session: { manifest, target }, outline, row, go }) {
  const first = row.effect ? (row.cause ?? row.seq) : undefined;
  const last = outline.endOf.get(first) ?? (row.duration === undefined ? first : row.seq);
  const [start, end] = [outline.row(first), last > first ? outline.row(last) : undefined];
  const request = row.effect ? peek(["call", manifest.id, first]) : {};
  const cause = outline.row(row.cause);
  const { usage, duration } = end ?? row;
  const jump = (seq, other) =>
    html`<button class="plain" onClick=${() => go(seq)}>event ${seq} ${other?.type}</button>`;
  const facts = {
    time: when(row.time),
    took: duration !== undefined && seconds(duration),
    tokens: usage && tokens(usage),
    lane: row.lane,
    source: request.value?.location && html`<code>${request.value.location}</code>`,
    cause: row.cause !== undefined && jump(row.cause, cause),
    "ends at": end && end !== row && jump(last, end),
  };
  // A transcript has no program to run again.
  const runnable = row.effect || manifest.entry || manifest.command.length > 0;
  const at = first ?? row.seq;
  return html`
    ${row.error && html`<div class="part problem"><${Tree} value=${row.error} /></div>`}
    <${Facts} facts=${facts} />
    ${
      runnable &&
      !manifest.capture.proxy &&
      html`<${Copy} what="the fork command" text=${`retape fork ${target} --at ${at}`} />
      <${Copy} what="the breakpoint command" text=${`retape replay ${target} --break-at ${at}`} />`
    }
    ${
      row.effect
        ? html`<${Call} ...${{ row, start, end, request }} />`
        : html`<${Plain} row=${row} cause=${cause} result=${outline.row(outline.endOf.get(row.seq))} />`
    }
  `;
}

export function Detail({ session, outline, seq, go }) {
  const row = outline.row(seq);
  return html`<section class="detail" aria-label="Event">
    <div class="caption"><h2>${row ? `Event ${seq} · ${row.type}` : "Event"}</h2></div>
    <div class="body" key=${seq}>
      ${row ? html`<${Shown} ...${{ session, outline, row, go }} />` : html`<${Pending} slot=${outline.page(seq)} />`}
    </div>
  </section>`;
}
