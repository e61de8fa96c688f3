// Messages, in the form of model/conversation.py.

import { html } from "viewer/ui.js";
import { Text, Tree } from "viewer/widgets.js";

// SVG is left out, since it is a document and not only pixels.
const PICTURES = /^image\/(png|jpeg|gif|webp)$/;

function Picture({ media_type = "", data, url }) {
  if (data && PICTURES.test(media_type)) {
    return html`<img alt="An image in the conversation" src=${`data:${media_type};base64,${data}`} />`;
  }
  return html`<div class="part"><h4>image, not loaded</h4><${Text} text=${url || media_type} lines=${2} mono /></div>`;
}

function Part({ part, role }) {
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
        <h4>← ${part.name || part.call_id}${part.is_error && " failed"}</h4>
        <${Text} text=${part.content ?? ""} lines=${6} mono />
      </div>`;
  }
}

export function Message({ message: { role, parts = [] }, note }) {
  return html`<div class="message" data-role=${role}>
    <h3>${role} <span class="dim">${note}</span></h3>
    ${parts.map((part) => html`<${Part} part=${part} role=${role} />`)}
  </div>`;
}
