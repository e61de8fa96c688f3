// The frame of the page, and which screen each address shows.

import { render } from "preact";
import { useErrorBoundary, useRef, useState } from "preact/hooks";
import { Compare } from "viewer/compare.js";
import { forget, home, useArrivals } from "viewer/data.js";
import { Drift } from "viewer/drift.js";
import { Findings } from "viewer/findings.js";
import { Session, TABS } from "viewer/session.js";
import { Sessions } from "viewer/sessions.js";
import { addressParts, html, useKeys, useWindowEvent } from "viewer/ui.js";
import { WhatIf } from "viewer/whatif.js";
import { Facts, Pending } from "viewer/widgets.js";

const KEYS = {
  "→ or j": "Step",
  "← or k": "Step back",
  "Home, End": "Go to the first or the last step",
  Space: "Play or pause",
  "+ and -": "Play faster or slower",
  "e, E": "Go to the next or the previous error",
  c: "Go to the cause",
  "n, p": "Go to the next or the previous match or difference",
  "/": "Search the sessions, or this run",
  t: "Switch between light and dark",
  "?": "Show these keys",
};

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function currentRoute() {
  const [path, query] = addressParts(location.hash.length > 2 ? location.hash : home);
  const [screen, ...parts] = path.split("/").slice(1).map(decoded);
  const named = Object.hasOwn(TABS, screen) ? 1 : 2;
  const filters = Object.fromEntries(new URLSearchParams(query));
  return { path, screen, names: parts.slice(0, named), place: parts[named], query: filters };
}

function Screen({ route }) {
  useArrivals();
  const [error] = useErrorBoundary(console.error);
  const { screen, names } = route;
  if (error) return html`<${Pending} slot=${{ error: `This could not be drawn: ${error.message}.` }} />`;
  if (!screen) return html`<${Sessions} route=${route} />`;
  if (screen === "what-if") return html`<${WhatIf} route=${route} />`;
  if (screen === "findings") return html`<${Findings} route=${route} />`;
  if (screen === "drift") return html`<${Drift} route=${route} />`;
  if (screen === "compare" && names.length === 2) return html`<${Compare} route=${route} />`;
  if (Object.hasOwn(TABS, screen) && names.length) return html`<${Session} route=${route} />`;
  return html`<${Pending} slot=${{ error: "There is nothing at this address." }} />`;
}

const subject = ({ screen, names }) => (screen === "drift" ? screen : JSON.stringify(names));

function App() {
  const [route, setRoute] = useState(currentRoute);
  const help = useRef();
  useWindowEvent("hashchange", () => {
    const next = currentRoute();
    // The store may have changed since another screen was last seen.
    if (subject(next) !== subject(route)) forget();
    setRoute(next);
  });
  function switchTheme() {
    const { style } = document.documentElement;
    const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = dark ? "light" : "dark";
  }
  const showHelp = () => help.current.showModal();
  useKeys({ t: switchTheme, "?": showHelp });
  return html`
    <a class="brand" href=${home}>retape</a>
    <div class="tools">
      <button onClick=${switchTheme}>Light/dark</button>
      <button onClick=${showHelp}>Keys</button>
    </div>
    <${Screen} key=${subject(route)} route=${route} />
    <dialog ref=${help} aria-label="Keys">
      <h2>Keys</h2>
      <${Facts} facts=${KEYS} />
      <button onClick=${() => help.current.close()}>Close</button>
    </dialog>
  `;
}

render(html`<${App} />`, document.getElementById("app"));
