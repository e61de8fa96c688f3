// Numbers and times, for people.

const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const date = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const count = (number) => whole.format(number);
export const short = (number) => compact.format(number);
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const when = (timestamp) => (timestamp > 0 && timestamp < 1e12 ? date.format(timestamp * 1000) : "");

export function seconds(value) {
  if (value === 0) return "0 s";
  if (value < 0.01) return `${+(value * 1000).toFixed(2)} ms`;
  if (value < 1) return `${Math.round(value * 1000)} ms`;
  if (value < 120) return `${+value.toFixed(value < 10 ? 2 : 1)} s`;
  return value < 7200 ? `${+(value / 60).toFixed(1)} min` : `${+(value / 3600).toFixed(1)} h`;
}

/** A cost in US dollars, which is null if it is unknown. */
export function dollars(cost) {
  if (cost === null || cost === undefined) return "unknown";
  const digits = cost === 0 || cost >= 1 ? 2 : cost >= 0.001 ? 4 : 6;
  return `$${cost.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

export const label = (manifest) => manifest.name ?? manifest.id;
export const took = (manifest) => (manifest.ended ? seconds(Math.max(0, manifest.ended - manifest.started)) : "");

/** A lane is named by all who spawned it, and the end of that name tells it from the others. */
export const laneName = (lane) => lane.split("/").slice(-2).join("/");
