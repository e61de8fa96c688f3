// Messages, in the form of model/conversation.py.

import { isObject } from "viewer/data.js";
import { html } from "viewer/ui.js";
import { Output, Text, Tree } from "viewer/widgets.js";

// SVG is left out, since it is a document and not only pixels.
const PICTURES = /^image\/(png|jpeg|gif|webp)$/;
const MOST_ARGUMENTS = 160;

function Picture({ media_type = "", data, url }) {
  if (data && PICTURES.test(media_type)) {
    return html`<img alt="An image in the conversation" src=${`data:${media_type};base64,${data}`} />`;
  }
  return html`<div class="part"><h4>image, not loaded</h4><${Text} text=${url || media_type} lines=${2} mono /></div>`;
}

/** A call in one line, to tell it from others of the same tool. */
function argumentsOf({ arguments: given = {} }) {
  const pairs = () => Object.entries(given).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
  const text = isObject(given) ? pairs().join(", ") : String(given);
  return `(${text.length > MOST_ARGUMENTS ? `${text.slice(0, MOST_ARGUMENTS)}…` : text})`;
}

function Part({ part, role, call }) {
  switch (part.type) {
    case "text":
      return html`<${Text} text=${part.text.trim()} lines=${role === "system" ? 4 : 14} />`;
    case "reasoning":
      return html`<div class="part reasoning"><h4>reasoning</h4><${Text} text=${part.text} lines=${4} /></div>`;
    case "image":
      return html`<${Picture} ...${part} />`;
    case "tool_call":
      return html`<div class="part"><h4>→ ${part.name}</h4><${Tree} value=${part.arguments ?? {}} /></div>`;
    default:
      return html`<div class=${part.is_error ? "part problem" : "part"}>
        <h4 title=${call && JSON.stringify(call.arguments)}>
          ← ${part.name || part.call_id}${call && argumentsOf(call)}${part.is_error && " failed"}
        </h4>
        <${Output} text=${part.content ?? ""} lines=${6} />
      </div>`;
  }
}

/** `callOf` gives the call that a result answers, where its name does not tell. */
export function Message({ message: { role, parts = [] }, note, callOf = () => null, ending }) {
  return html`<div class="message" data-role=${role}>
    <h3>${role} <span class="dim">${note}</span></h3>
    ${parts.map((part) => html`<${Part} part=${part} role=${role} call=${callOf(part)} />`)}
    ${ending && html`<p class="problem ending">${ending}</p>`}
  </div>`;
}

/** What a row adds to the conversation. */
export function Said({ row: { messages = [], answered = [], frame, cut, duration }, note, isRecording }) {
  if (frame) {
    return html`<div class="message" data-role=${frame[0]}>
      <h3>WebSocket, ${frame[0] === "send" ? "sent" : "received"} <span class="dim">${note}</span></h3>
      <${Output} text=${frame[1]} lines=${6} />
    </div>`;
  }
  const results = messages.flatMap(({ parts = [] }) => parts).filter(({ type }) => type === "tool_result");
  const callOf = (part) => answered[results.indexOf(part)];
  const ending =
    cut && (isRecording && duration === undefined ? "The reply is still arriving." : "The reply is cut short here.");
  return messages.map((message) => html`<${Message} ...${{ message, note, callOf, ending }} />`);
}
