// The report of `explore`: each group of equal findings, worst first, and then every trial.

import { sessionLink } from "viewer/compare.js";
import { peek } from "viewer/data.js";
import { count, counted } from "viewer/format.js";
import { html, useQuery, useTitle } from "viewer/ui.js";
import { Badge, Copy, Pending, Table, Text } from "viewer/widgets.js";

const tried = ({ fault, order }) => (fault ? `fault ${fault}` : `order ${order}`);

function Place({ trial: { session, seq, location }, names }) {
  const words = [names.get(session), seq !== null && `event ${seq}`, location].filter(Boolean).join(", ");
  return html`<a href=${sessionLink(session, ...(seq === null ? [] : [seq]))}>${words}</a>`;
}

function Group({ trials: [trial, ...others], names }) {
  return html`<section class="card" aria-label=${trial.summary}>
    <h3><${Badge} kind=${trial.outcome} /> ${trial.summary}</h3>
    <p class="dim">
      ${tried(trial)} at <${Place} trial=${trial} names=${names} />
      ${others.length > 0 && `, and ${counted(others.length, "trial")} like it`}
    </p>
    ${trial.detail && html`<div class="part"><${Text} text=${trial.detail} mono /></div>`}
    <${Copy} what="the replay command" text=${trial.replay} />
    ${trial.fork && html`<p class="dim">To settle it with live calls:</p>`}
    ${trial.fork && html`<${Copy} what="the fork command" text=${trial.fork} />`}
  </section>`;
}

function Report({ report: { totals, trials, sessions }, route }) {
  const [{ outcome }, setQuery] = useQuery(route);
  useTitle("Findings");
  const names = new Map(sessions.map(({ id, name }) => [id, name]));
  const shown = trials.filter((trial) => !outcome || trial.outcome === outcome);
  // The smallest order of a group is the easiest to follow.
  const ranked = shown.filter(({ group }) => group !== null);
  ranked.sort((one, other) => one.group - other.group || (one.order ?? 0) - (other.order ?? 0));
  const groups = [...Map.groupBy(ranked, ({ group }) => group).values()];
  const choice = ([name, number]) =>
    number > 0 &&
    html`<button aria-pressed=${name === outcome} onClick=${() => setQuery({ outcome: name === outcome ? "" : name })}>
      ${count(number)} ${name}
    </button>`;
  const unexplored = sessions.filter(({ status }) => status !== "explored");
  const left = sessions.reduce(
    (sum, { status, planned }) => sum + (status === "explored" ? planned : 0),
    -trials.length,
  );
  const rows = shown.map((trial) => [
    html`<${Place} trial=${trial} names=${names} />`,
    html`<span class="nowrap">${tried(trial)}</span>`,
    html`<${Badge} kind=${trial.outcome} />`,
    html`<code>${trial.replay}</code>`,
  ]);
  return html`<header>
      <h1>Findings</h1>
      <span class="dim grow">${counted(trials.length, "trial")} of ${counted(sessions.length, "session")}</span>
    </header>
    <main class="sheet report">
      <div class="bar">${Object.entries(totals).map(choice)}</div>
      ${left > 0 && html`<p class="problem" role="alert">Stopped early: ${counted(left, "trial")} did not run.</p>`}
      ${unexplored.map(
        ({ name, reason }) => html`<p class="problem text" role="alert">${name} was not explored: ${reason}</p>`,
      )}
      ${groups.map((group) => html`<${Group} key=${group[0].group} trials=${group} names=${names} />`)}
      ${!groups.length && !outcome && html`<p>No findings.</p>`}
      <h2>Trials</h2>
      <${Table} name="Trials" headings=${["Call", "Change", "Outcome", "To see it again"]} rows=${rows} />
    </main>`;
}

export function Findings({ route }) {
  const slot = peek(["findings"]);
  return slot.value
    ? html`<${Report} report=${slot.value} route=${route} />`
    : html`<header /><${Pending} slot=${slot} />`;
}
