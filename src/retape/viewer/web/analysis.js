// The analyzer's figures, and the outline's model replies, as charts. Whatever names an event leads to it.

import { peek } from "viewer/data.js";
import { count, counted, dollars, seconds, short } from "viewer/format.js";
import { html, link, range } from "viewer/ui.js";
import { Pending } from "viewer/widgets.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [600, 190, 56, 10, 22];
const [MOST_COLUMNS, MOST_BARS] = [180, 12];
const ESTIMATED =
  "A transcript does not time its replies, so each is timed from the event before it. That may include other waiting.";
const UNTIMED = "There is no model time to show: this session's times do not tell how long a reply took.";

const Card = ({ name, children }) =>
  html`<section class="card" aria-label=${name}><h2>${name}</h2>${children}</section>`;

/** One column for each `[seq, value]`. Where there are too many, a column is the tallest of its neighbours. */
function Columns({ name, id, points, unit }) {
  if (!points.some(([, value]) => value > 0)) return null;
  const each = Math.ceil(points.length / MOST_COLUMNS);
  const tallest = (at) =>
    points.slice(at * each, (at + 1) * each).reduce((one, other) => (other[1] > one[1] ? other : one));
  const columns = range(0, Math.ceil(points.length / each)).map(tallest);
  const most = Math.max(...columns.map(([, value]) => value));
  const pitch = Math.min((WIDTH - LEFT) / columns.length, 90);
  const y = (value) => TOP + (1 - value / most) * (HEIGHT - TOP - BOTTOM);
  return html`<${Card} name=${name}>
    <svg viewBox=${`0 0 ${WIDTH} ${HEIGHT}`} data-category="llm">
      ${[0, most / 2, most].map(
        (value) => html`<line class="rule" x1=${LEFT} x2=${WIDTH} y1=${y(value)} y2=${y(value)} />
          <text x=${LEFT - 6} y=${y(value) + 4} text-anchor="end">${unit(value)}</text>`,
      )}
      ${columns.map(
        ([seq, value], at) => html`<a href=${link("session", id, seq)} tabindex="-1">
          <title>event ${seq}: ${unit(value)}</title>
          <rect x=${LEFT + at * pitch} y=${y(value)} width=${pitch * 0.8} height=${y(0) - y(value)} />
        </a>`,
      )}
      <text x=${LEFT} y=${HEIGHT - 6}>${counted(points.length, "call")} with this figure, in order</text>
    </svg>
  <//>`;
}

/** Each bar is a `name`, a `value` and the `text` for it, and may lead to an `href`. */
function Bars({ name, category, bars }) {
  if (!bars.length) return null;
  const most = bars.reduce((largest, { value }) => Math.max(largest, value), 0) || 1;
  return html`<${Card} name=${name}>
    <div class="bars" data-category=${category}>
      ${bars.slice(0, MOST_BARS).map(
        ({ name, value, text, href }) => html`<${href ? "a" : "span"} href=${href} title=${name}>${name}<//>
          <div><div class="fill" style=${{ width: `${(100 * value) / most}%` }}></div></div>
          <span class="number">${text ?? count(value)}</span>`,
      )}
    </div>
  <//>`;
}

const tally = (counts) => Object.entries(counts).map(([name, value]) => ({ name, value }));
const latencies = (byName) =>
  Object.entries(byName)
    .map(([name, { p50, p95 }]) => ({ name, value: p50, text: `${seconds(p50)} · ${seconds(p95)}` }))
    .sort((one, other) => other.value - one.value);

export function Analysis({ outline }) {
  const { id, replies } = outline;
  const slot = peek(["analysis", id]);
  if (!slot.value) return html`<${Pending} slot=${slot} />`;
  const { summary, patterns, performance, conversation } = slot.value;
  const usage = conversation.token_usage;
  const modelTime = Object.values(performance.model_latency).reduce((sum, { count, mean }) => sum + count * mean, 0);
  const figures = {
    "user turns": count(conversation.user_turns),
    "model calls": count(conversation.model_calls),
    "tool calls": count(conversation.tool_calls),
    errors: count(performance.error_count),
    "tokens in": short(usage.input_tokens),
    "of them cached": short(usage.cached_tokens),
    "tokens out": short(usage.output_tokens),
    "model time": modelTime ? seconds(modelTime) : "unknown",
    cost: dollars(conversation.cost_usd),
    "from first to last": seconds(summary.time_span),
  };
  const series = (column) => replies.filter((reply) => reply[column]).map((reply) => [reply[0], reply[column]]);
  const at = (seq, name) => ({ name: `${seq} ${name}`, href: link("session", id, seq) });
  const slowest = performance.slowest_operations.map(({ seq, name, type, duration }) => {
    return { ...at(seq, name || type), value: duration, text: seconds(duration) };
  });
  const loops = patterns.loops.map((loop) => ({ ...at(loop.seq, loop.tools.join(", ")), value: loop.count }));
  const firstTokens = latencies(performance.time_to_first_token);
  const errors = performance.error_events.slice(0, MOST_BARS).map(({ seq, error }) => at(seq, error));
  const costs = Object.entries(conversation.cost_by_model).map(([name, cost]) => ({
    name,
    value: cost ?? 0,
    text: dollars(cost),
  }));
  const timing = performance.estimated_latencies ? ESTIMATED : conversation.model_calls > 0 && !modelTime && UNTIMED;
  return html`<main class="sheet">
    <div class="figures">
      ${Object.entries(figures).map(([name, value]) => html`<div class="card"><strong>${value}</strong> ${name}</div>`)}
    </div>
    ${timing && html`<p class="dim">${timing}</p>`}
    <div class="cards">
      <${Columns} name="Context growth, in input tokens" id=${id} points=${series(1)} unit=${short} />
      <${Columns} name="Latency of each model call" id=${id} points=${series(3)} unit=${seconds} />
      <${Columns} name="Output tokens" id=${id} points=${series(2)} unit=${short} />
      <${Bars} name="Slowest operations" category="state" bars=${slowest} />
      <${Bars} name="Model latency, median · p95" category="llm" bars=${latencies(performance.model_latency)} />
      <${Bars} name="Time to first token, median · p95" category="llm" bars=${firstTokens} />
      <${Bars} name="Cost by model" category="llm" bars=${costs.some(({ value }) => value) ? costs : []} />
      <${Bars} name="Tool calls" category="tool" bars=${tally(conversation.tool_names)} />
      <${Bars} name="Tool latency, median · p95" category="tool" bars=${latencies(performance.tool_latency)} />
      <${Bars} name="The same calls in a row" category="error" bars=${loops} />
      <${Bars} name="Events by type" category="system" bars=${tally(summary.event_types)} />
      ${
        errors.length > 0 &&
        html`<${Card} name="First errors">
          ${errors.map(({ name, href }) => html`<a class="row" href=${href}>${name}</a>`)}
        <//>`
      }
    </div>
  </main>`;
}
