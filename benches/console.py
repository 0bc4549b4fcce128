"""Times the console's fleet page in Chromium, from the address to the last panel drawn.

python benches/console.py 'http://127.0.0.1:9090/#/fleet?range=24h'
"""

import argparse
import shutil
from statistics import median

from playwright.sync_api import BrowserContext, sync_playwright

FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
# Notes when each panel stops being busy, at the frame after it.
WATCH = """
window.drawn = {};
new MutationObserver(() => {
  for (const body of document.querySelectorAll('.panel > [aria-busy=false]')) {
    const title = body.parentElement.ariaLabel + (body.querySelector('.failed') ? ' (FAILED)' : '');
    requestAnimationFrame(() => (drawn[title] ??= performance.now() / 1000));
  }
}).observe(document, { subtree: true, attributeFilter: ['aria-busy'] });
"""
IS_DONE = "() => Object.keys(drawn).length === (document.querySelectorAll('.panel').length || NaN)"


def draw(context: BrowserContext, address: str) -> dict[str, float]:
    page = context.new_page()
    page.add_init_script(WATCH)
    page.goto(address)
    page.wait_for_function(IS_DONE, timeout=180_000, polling=200)
    seconds: dict[str, float] = page.evaluate("drawn")
    page.close()
    return seconds | {"whole page": max(seconds.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    first, again = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for _ in range(arguments.runs):
            context = browser.new_context(viewport={"width": 1440, "height": 900})
            first.append(draw(context, arguments.address))
            again.append(draw(context, arguments.address))
            context.close()
    print(f"{'median seconds':30} {'first visit':>12} {'second':>8}")
    for title in first[0]:
        cold, warm = (median(run[title] for run in runs) for runs in (first, again))
        print(f"{title:30} {cold:12.2f} {warm:8.2f}")


if __name__ == "__main__":
    main()
