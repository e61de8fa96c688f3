// The state at the position: the conversation so far, or a workflow's state, with what just changed.

import { useContext, useLayoutEffect, useRef, useState } from "preact/hooks";
import { peek } from "viewer/data.js";
import { laneName } from "viewer/format.js";
import { Sought } from "viewer/matching.js";
import { Said } from "viewer/messages.js";
import { countUpTo, html, reveal, useSize } from "viewer/ui.js";
import { Pending, Tree } from "viewer/widgets.js";

const AT_ONCE = 20;

function Conversation({ outline, seq, go, isRecording }) {
  const box = useRef();
  const sought = useContext(Sought);
  const { height } = useSize(box);
  const [wider, setWider] = useState({});
  const most = wider.seq === seq ? wider.most : AT_ONCE;
  const { seqs, more } = outline.saidUpTo(seq, most);
  const rows = seqs.map((each) => outline.row(each)).filter(Boolean);
  useLayoutEffect(() => {
    // The newest message is read from its start. After "Show earlier", the one that was first stays in place.
    const anchor = [...box.current.querySelectorAll("article")].at(most > AT_ONCE ? AT_ONCE - most : -1);
    box.current.scrollTop = anchor ? anchor.offsetTop - 8 : 0;
    if (most === AT_ONCE) reveal(box.current, box.current.querySelector("[aria-current=true] mark"));
  }, [seq, most, height, rows.length, rows.at(-1), sought]);

  function said(row, at) {
    const lane = row.lane !== (rows[at - 1]?.lane ?? "main") || row.aside ? ` · ${laneName(row.lane)}` : "";
    const note = html`<button class="plain" onClick=${() => go(row.seq)}>event ${row.seq}</button>${lane}`;
    return html`<article key=${row.seq} aria-current=${row.seq === seq} class=${row.aside ? "aside" : ""}>
      <${Sought.Provider} value=${row.seq === seq ? sought : null}><${Said} ...${{ row, note, isRecording }} /><//>
    </article>`;
  }
  return html`<div class="body conversation" ref=${box}>
    ${more && html`<button onClick=${() => setWider({ seq, most: most + AT_ONCE })}>Show earlier</button>`}
    ${rows.map(said)} ${!seqs.length && seq < outline.read && html`<p class="note">Nothing has been said yet.</p>`}
  </div>`;
}

function Change({ path, ...sides }) {
  const side = (name, tag) => name in sides && html`<${tag}>${sides[name]}<//>`;
  return html`<div class="text mono">
    <span class="key">${path || "state"}</span> ${side("before", "del")} ${side("after", "ins")}
  </div>`;
}

function WorkflowState({ id, name, seq }) {
  const seqs = peek(["states", id]);
  if (!seqs.value) return html`<${Pending} slot=${seqs} />`;
  if (!seqs.value.length) return html`<p class="note">This session holds no run of the workflow ${name}.</p>`;
  const last = seqs.value[countUpTo(seqs.value, seq) - 1];
  if (last === undefined) return html`<p class="note">The workflow has not started yet.</p>`;
  const slot = peek(["state", id, last]);
  if (!slot.value) return html`<${Pending} slot=${slot} />`;
  const { state, changes } = slot.value;
  return html`<h3>${changes.length ? "Changed" : "Nothing was changed"} by event ${last}</h3>
    <div class="changes">${changes.map((change) => html`<${Change} ...${change} />`)}</div>
    <h3>State</h3>
    <div class="value"><${Tree} value=${state} depth=${3} /></div>`;
}

export function State({ session, outline, seq, go }) {
  const [folded, setFolded] = useState(Boolean(session.workflow));
  const isRecording = session.manifest.state === "recording";
  return html`<section aria-label="State">
    <div class="caption">
      <h2 class="grow">${folded ? `Workflow ${session.workflow}` : "Conversation so far"}</h2>
      ${
        session.workflow &&
        html`<button class="plain" onClick=${() => setFolded(!folded)}>
          Show ${folded ? "conversation" : "workflow"}
        </button>`
      }
    </div>
    ${
      folded
        ? html`<div class="body"><${WorkflowState} id=${outline.id} name=${session.workflow} seq=${seq} /></div>`
        : html`<${Conversation} ...${{ outline, seq, go, isRecording }} />`
    }
  </section>`;
}
