// The selected event. For any event of a call, that is the whole call: the request and the response. What was said in
// it is left to the conversation pane.

import { useContext, useLayoutEffect, useRef } from "preact/hooks";
import { holds, parsed, peek } from "viewer/data.js";
import { Content } from "viewer/files.js";
import { count, counted, dollars, seconds, when } from "viewer/format.js";
import { Sought, saidIn } from "viewer/matching.js";
import { html, reveal } from "viewer/ui.js";
import { Copy, Facts, Pending, Tree } from "viewer/widgets.js";

const Section = ({ name, children }) => html`<section aria-label=${name}><h3>${name}</h3>${children}</section>`;

function tokens({ input_tokens = 0, output_tokens = 0, cached_tokens }) {
  const cached = cached_tokens ? ` (${count(cached_tokens)} cached)` : "";
  return `${count(input_tokens)} in${cached}, ${count(output_tokens)} out`;
}

function Call({ row, start, end, request }) {
  const { location, ...asked } = request.value ?? {};
  // A stream is text, and as a list of lines it can be folded like a body of JSON.
  const body = end?.body && parsed(end.body);
  const folded = end?.messages && typeof body === "string" ? body.split("\n").filter(Boolean) : body;
  const answer = end && { ...end.head, ...(end.type !== "llm:chunk" && end.payload), ...(body && { body: folded }) };
  if (Array.isArray(end?.head?.headers)) answer.headers = end.head.headers.map((pair) => [pair].flat().join(": "));
  const depth = start?.category === "llm" || end?.messages ? 1 : 2;
  const own = row !== start && row !== end && !row.frame;
  return html`
    ${own && html`<${Section} name="Payload"><${Tree} value=${row.payload} /><//>`}
    <${Section} name="Request">
      ${request.value ? html`<${Tree} value=${asked} depth=${depth} />` : html`<${Pending} slot=${request} />`}
    <//>
    ${end && html`<${Section} name="Response"><${Tree} value=${answer} depth=${depth} /><//>`}
  `;
}

/** An event that is no effect, as those of a transcript are. A tool's result is shown with its call. */
function Plain({ row, cause }) {
  if (row.type === "system:held") {
    return html`<${Section} name="File"><code>${row.payload.path}</code><${Content} version=${row.payload} /><//>`;
  }
  const call = cause?.type === "tool:call" && cause.payload;
  const depth = row.messages || (row.type === "tool:call" && cause?.messages) ? 1 : 3;
  return html`
    ${call && html`<${Section} name="Request"><${Tree} value=${call} depth=${1} /><//>`}
    <${Section} name="Payload"><${Tree} value=${row.payload} depth=${depth} /><//>
  `;
}

function Commands({ commands: { target, typed, warning }, at }) {
  const command = (verb, flag) => `retape ${verb} ${target} ${flag} ${at} ${typed}`.trim();
  return html`<${Copy} what="the fork command" text=${command("fork", "--at")} />
    <${Copy} what="the breakpoint command" text=${command("replay", "--break-at")} />
    ${warning && html`<p class="dim hint">${warning}</p>`}`;
}

function Shown({ session: { manifest, commands }, outline, row, go }) {
  const first = row.effect ? (row.cause ?? row.seq) : undefined;
  const last = outline.endOf.get(first) ?? (row.duration === undefined ? first : row.seq);
  const [start, end] = [outline.row(first), last > first ? outline.row(last) : undefined];
  const request = row.effect ? peek(["call", manifest.id, first]) : {};
  const cause = outline.row(row.cause);
  const { usage, duration, seq: ending } = end ?? row;
  const isPriced = usage && outline.isDrawn && holds("cost", manifest.id, ending);
  const cost = isPriced ? peek(["cost", manifest.id, ending]).value : undefined;
  const answer = end ?? outline.row(outline.endOf.get(row.seq));
  const jump = (seq, other) =>
    html`<button class="plain" onClick=${() => go(seq)}>event ${seq} ${other?.type}</button>`;
  const facts = {
    time: when(row.time),
    took: duration !== undefined && seconds(duration),
    tokens: usage && tokens(usage),
    cost: cost !== undefined && dollars(cost),
    "new in its context": start?.category === "llm" && counted(start.messages?.length ?? 0, "message"),
    lane: row.lane,
    source: request.value?.location && html`<code>${request.value.location}</code>`,
    cause: row.cause !== undefined && jump(row.cause, cause),
    "ends at": answer && answer !== row && jump(answer.seq, answer),
  };
  const isSaid = row.messages?.some(({ parts }) => parts?.some((part) => part.is_error));
  // A transcript has no program to run again.
  const runnable = row.effect || manifest.entry || manifest.command.length > 0;
  return html`
    ${!isSaid && row.errors?.map((error) => html`<div class="part problem"><${Tree} value=${error} /></div>`)}
    <${Facts} facts=${facts} />
    ${runnable && !manifest.capture.proxy && html`<${Commands} commands=${commands} at=${first ?? row.seq} />`}
    ${row.effect ? html`<${Call} ...${{ row, start, end, request }} />` : html`<${Plain} row=${row} cause=${cause} />`}
  `;
}

export function Detail({ session, outline, seq, go }) {
  const box = useRef();
  const row = outline.row(seq);
  // A match in what was said is shown in the conversation, and need not be unfolded here too.
  const pattern = useContext(Sought);
  const sought = row && pattern?.test(saidIn(row)) ? null : pattern;
  useLayoutEffect(() => reveal(box.current, box.current.querySelector("mark")), [row, sought]);
  return html`<section class="detail" aria-label="Event">
    <div class="caption"><h2>${row ? `Event ${seq} · ${row.type}` : "Event"}</h2></div>
    <div class="body" key=${seq} ref=${box}>
      <${Sought.Provider} value=${sought}>
        ${row ? html`<${Shown} ...${{ session, outline, row, go }} />` : html`<${Pending} slot=${outline.page(seq)} />`}
      <//>
    </div>
  </section>`;
}
