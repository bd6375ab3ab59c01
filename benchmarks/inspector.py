"""Times the inspector in headless Chromium: how long a large profile takes to open, and a selection to show."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from workloads import WORKLOADS

import planish

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

OPEN_GOAL_MS = 2000
SELECT_GOAL_MS = 100
# A task that a frame's callback queues runs once that frame is painted.
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
SELECTIONS = """(async () => {
  const spread = (items) => items.filter((_, n) => n % Math.ceil(items.length / 20) === 0);
  const most = (items, count) => items.reduce((a, b) => (count(b) > count(a) ? b : a));
  const largest = [most(operations, (x) => x.launches.length), most(launches, (x) => x.operations.length)];
  const times = [];
  for (const item of [...spread(operations), ...spread(launches), ...spread(scopes), ...largest]) {
    const start = performance.now();
    select(item);
    times.push((await PAINTED) - start);
  }
  return times;
})()""".replace("PAINTED", PAINTED)


def busy_ms(browser) -> float:
    """The processor time of the page's main thread, which other programs hardly change."""
    metrics = browser.send("Performance.getMetrics")["metrics"]
    return 1e3 * next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")


def main() -> int:
    from support.browser import Browser

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=WORKLOADS, default="kokoro")
    parser.add_argument("--page", type=Path, help="time this page of `planish profile --html` instead")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        page = arguments.page or Path(folder, "profile.html")
        if not arguments.page:
            workload = WORKLOADS[arguments.model]
            page.write_text(planish.compile(workload.model()).profile(workload.feeds()).to_html(), "utf-8")
        browser = Browser("chromium")
        openings = []
        rounds = []
        busy = []
        try:
            browser.send("Performance.enable")
            for _ in range(arguments.rounds):
                browser.open("about:blank")
                browser.open(page.resolve())
                openings.append(browser.evaluate(PAINTED))
                start = busy_ms(browser)
                rounds.append(browser.evaluate(SELECTIONS))
                busy.append((busy_ms(browser) - start) / len(rounds[-1]))
            assert not browser.problems(), json.dumps(browser.problems())
            print(f"{browser.texts('#summary')[0]}; {page.stat().st_size / 1e6:.1f} MB")
        finally:
            browser.close()
    opening = statistics.median(openings)
    selections = [statistics.median(times) for times in zip(*rounds)]
    print(f"Until the page is painted, as medians of {arguments.rounds} rounds:")
    print(f"opening: {opening:.0f} ms (goal {OPEN_GOAL_MS})")
    typical = f"{statistics.median(selections):.0f} ms typically"
    slowest = f"{max(selections):.0f} ms for the slowest of {len(selections)}"
    print(f"selection: {typical}, and {slowest} (goal {SELECT_GOAL_MS})")
    print(f"processor time of a selection: {statistics.median(busy):.0f} ms on average")
    return int(opening >= OPEN_GOAL_MS or max(selections) >= SELECT_GOAL_MS)


if __name__ == "__main__":
    sys.exit(main())
