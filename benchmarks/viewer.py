"""How long the viewer takes to open and to step, in a session of 100,000 events and in one of 1,000.

    python benchmarks/viewer.py

Each round starts a new server and a new tab, and the sizes take turns. A session is open once its last event is drawn
with its request. A step lasts from the key to the frame after the next event is drawn.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median, quantiles

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.browser import add, chat, chromium

import retape

SIZES = (1_000, 100_000)
ROUNDS = 3
STEPS = 60

UNTIL = """
window.until = (holds) => new Promise((resolve) => {
  const check = () => holds() && (observer.disconnect(), requestAnimationFrame(() => resolve(performance.now())));
  const observer = new MutationObserver(check);
  observer.observe(document, { subtree: true, childList: true, characterData: true, attributes: true });
  check();
});
window.opened = until(() => document.querySelector("[aria-label=Request] .tree"));
window.outlined = until(() => document.querySelector(".timeline[aria-busy=false]"));
window.read = outlined.then(() => until(() => !document.querySelector("[title=e]").textContent.includes("so far")));
"""
STEP_BACK = """async (count) => {
  const shown = () => document.querySelector(".detail .caption").textContent;
  const times = [];
  while (times.length < count) {
    const [before, start] = [shown(), performance.now()];
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowLeft", bubbles: true }));
    times.push((await until(() => shown() !== before && shown().includes("llm"))) - start);
  }
  return times;
}"""


def measure(browser, store, session, *, to_the_end):
    command = [sys.executable, "-m", "retape", "view", session, "--no-browser", "--store", store]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            with browser.new_page(viewport={"width": 1400, "height": 900}) as page:
                page.add_init_script(UNTIL)
                page.goto(server.stdout.readline().strip())
                found = {"open": [page.evaluate("opened")]}
                if to_the_end:
                    found |= {"whole timeline": [page.evaluate("outlined")], "read to the end": [page.evaluate("read")]}
                    found["step"] = page.evaluate(STEP_BACK, STEPS)
                else:
                    found["step at once"] = page.evaluate(STEP_BACK, STEPS // 2)
                return found
        finally:
            server.terminate()


def main():
    times = {size: {} for size in SIZES}
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        path = f"{folder}/store.db"
        with retape.open_store(path) as store:
            for size in SIZES:
                add(store, f"s{size}", chat(size))
        for number in range(ROUNDS):
            for size in SIZES:
                for name, found in measure(browser, path, f"s{size}", to_the_end=not number).items():
                    times[size].setdefault(name, []).extend(found)
    print(f"{'median ms':18}", *(f"{size:>9,}" for size in SIZES), "    ratio")
    for name in times[SIZES[0]]:
        small, large = (median(times[size][name]) for size in SIZES)
        print(f"{name:18} {small:9.0f} {large:9.0f} {large / small:9.2f}")
    for name in ("step at once", "step"):
        print(f"{name + ', p95':18}", *(f"{quantiles(times[size][name], n=20)[-1]:9.0f}" for size in SIZES))


if __name__ == "__main__":
    main()
