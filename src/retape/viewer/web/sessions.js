// The list of sessions. The server searches, filters and pages it.

import { useRef, useState } from "preact/hooks";
import { peek } from "viewer/data.js";
import { count, counted, dollars, label, took, when } from "viewer/format.js";
import { html, link, useKeys, useQuery, useSettled, useTitle, withQuery } from "viewer/ui.js";
import { Badge, Copy, Pending, Tags } from "viewer/widgets.js";

const STATUSES = ["complete", "error", "diverged", "interrupted", "failed", "recording"];

function Choice({ name, options, value, choose }) {
  return html`<select aria-label=${name} value=${value} onChange=${(event) => choose(event.target.value)}>
    <option value="">Any ${name.toLowerCase()}</option>
    ${[...new Set([...options, value])].filter(Boolean).map((option) => html`<option value=${option}>${option}</option>`)}
  </select>`;
}

function Row({ manifest, status, depth, cost, find, picked, pick }) {
  const tokens = manifest.input_tokens + manifest.output_tokens;
  return html`<tr data-depth=${depth}>
    <td><input type="checkbox" aria-label=${`Compare ${label(manifest)}`} checked=${picked} onChange=${pick} /></td>
    <td class="name" style=${{ paddingLeft: `${8 + 18 * Math.min(depth, 8)}px` }}>
      ${depth > 0 && html`<span class="dim">↳ </span>`}
      <a href=${withQuery(link("session", manifest.id), { find })}>${label(manifest)}</a>
      ${manifest.name && html` <span class="dim mono">${manifest.id}</span>`}
      ${manifest.forked_at !== null && html` <span class="dim">forked at ${manifest.forked_at}</span>`}
      <${Tags} tags=${manifest.tags} />
    </td>
    <td><${Badge} kind=${status} /></td>
    <td>${manifest.agent}</td>
    <td>${manifest.models.join(", ")}</td>
    <td class="number" data-name="events">${count(manifest.event_count)}</td>
    <td class="number" data-name="tokens">${count(tokens)}</td>
    <td class="number" data-name="cost">${cost !== undefined && tokens > 0 && dollars(cost)}</td>
    <td class="number">${took(manifest)}</td>
    <td class="number">${when(manifest.started)}</td>
  </tr>`;
}

function Empty({ store }) {
  return html`<main class="sheet">
    <h2>No sessions yet</h2>
    <p><code>${store}</code> is empty. Record a program, or import a transcript, and then reload this page.</p>
    <${Copy} what="the record command" text="retape record -- python agent.py" />
    <${Copy} what="the import command" text="retape import transcript.jsonl" />
  </main>`;
}

export function Sessions({ route }) {
  const [query, setQuery] = useQuery(route);
  const { search = "", status = "", model = "", tag = "" } = query;
  const page = /^[1-9]\d{0,8}$/.test(query.page) ? query.page - 1 : 0;
  const sought = useSettled(search);
  const [picked, setPicked] = useState([]);
  const [box, last] = [useRef(), useRef()];
  useTitle("Sessions");
  useKeys({ "/": () => box.current?.focus() });
  const slot = peek(["sessions", sought, status, model, page, tag]);
  // The last answer stays up while the next is on its way, so that typing does not lose the box.
  const list = (last.current = slot.value ?? last.current);
  const header = html`<header><h1>Sessions</h1><span class="dim grow">${list?.store}</span></header>`;
  if (!list || slot.error) return html`${header}<${Pending} slot=${slot} />`;
  if (!list.total) return html`${header}<${Empty} store=${list.store} />`;

  const ask = (change) => setQuery({ page: "", ...change });
  const costs = peek(["costs", list.rows.map((row) => row.manifest.id)]).value ?? [];
  // A session opens at the first word or phrase that was searched for.
  const find = sought
    .match(/"([^"]+)|(\S+)/)
    ?.slice(1)
    .join("");
  const pick = (id) =>
    setPicked(picked.includes(id) ? picked.filter((each) => each !== id) : [...picked, id].slice(-2));
  const pages = Math.ceil(list.found / list.pageSize);
  return html`${header}
    <main class="sheet">
      <div class="bar">
        <input
          type="search"
          ref=${box}
          aria-label="Search"
          placeholder="Search what was said, names and tags"
          value=${search}
          onInput=${(event) => ask({ search: event.target.value })}
        />
        <${Choice} name="Status" options=${STATUSES} value=${status} choose=${(status) => ask({ status })} />
        <${Choice} name="Model" options=${list.models} value=${model} choose=${(model) => ask({ model })} />
        ${
          (tag || list.tags.length > 0) &&
          html`<${Choice} name="Tag" options=${list.tags} value=${tag} choose=${(tag) => ask({ tag })} />`
        }
        <span class="dim grow" role="status">
          ${slot.value ? `${count(list.found)} of ${counted(list.total, "session")}` : "Searching…"}
        </span>
        <button disabled=${picked.length < 2} onClick=${() => (location.hash = link("compare", ...picked))}>
          ${picked.length < 2 ? "Tick two to compare" : "Compare"}
        </button>
      </div>
      ${list.unreadable.map((why) => html`<p class="note problem" role="alert">${why}</p>`)}
      <table class="wrapping">
        <thead>
          <tr>
            <td></td>
            ${["Session", "Status", "Agent", "Model"].map((name) => html`<th>${name}</th>`)}
            ${["Events", "Tokens", "Cost", "Duration", "Started"].map((name) => html`<th class="number">${name}</th>`)}
          </tr>
        </thead>
        <tbody>
          ${list.rows.map((row, at) => {
            const { id } = row.manifest;
            const more = { find, cost: costs[at], picked: picked.includes(id) };
            return html`<${Row} key=${id} ...${row} ...${more} pick=${() => pick(id)} />`;
          })}
        </tbody>
      </table>
      ${!list.found && html`<p class="note">No session fits.</p>`}
      ${
        pages > 1 &&
        html`<div class="bar">
        <button disabled=${!page} onClick=${() => ask({ page: page > 1 && page })}>Newer</button>
        <span>Page ${page + 1} of ${pages}</span>
        <button disabled=${page + 1 >= pages} onClick=${() => ask({ page: page + 2 })}>Older</button>
      </div>`
      }
    </main>`;
}
