"""Drives the console in a real browser, and watches for what it must never do."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import parse_qs, urlencode

from playwright.sync_api import Browser, Locator, Page, Playwright, expect

FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PATIENCE_MS = 60_000


def program(name: str) -> str:
    variable = name.partition("-")[0].upper()
    found = os.environ.get(variable) or shutil.which(name)
    if not found:
        raise RuntimeError(f"install {name}, or name it in {variable}")
    expect.set_options(timeout=PATIENCE_MS)
    return found


def chromium(playwright: Playwright) -> closing[Browser]:
    return closing(playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS))


class Console:
    """One tab with a profile of its own."""

    def __init__(self, browser: Browser, url: str, **settings: object) -> None:
        usual = {"viewport": {"width": 1440, "height": 900}, "timezone_id": "Asia/Kolkata"}
        self.url = url
        self.context = browser.new_context(**usual | settings)
        self.context.set_default_timeout(PATIENCE_MS)
        self.page: Page = self.context.new_page()
        self.faults: list[str] = []
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("console", lambda line: line.type == "error" and self.faults.append(line.text))
        self.page.on("request", lambda sent: self._is_ours(sent.url) or self.faults.append(sent.url))

    def _is_ours(self, url: str) -> bool:
        return url.startswith((f"{self.url}/", f"blob:{self.url}/", "data:"))

    def open(self, page: str, **params: str) -> None:
        with self.redrawing():
            self.page.goto(f"{self.url}/#/{page}?{urlencode(params)}")

    @contextmanager
    def redrawing(self) -> Iterator[None]:
        """Waits until what happens inside has replaced the page, and every panel has loaded."""
        self.page.evaluate("document.querySelector('main > *')?.classList.add('old')")
        yield
        expect(self.page.locator("main > :not(.old)")).to_be_attached()
        self.settle()

    def settle(self) -> None:
        expect(self.page.locator("[aria-busy=true]")).to_have_count(0)

    def params(self) -> dict[str, str]:
        return {name: values[0] for name, values in parse_qs(self.page.url.partition("?")[2]).items()}

    def panel(self, title: str) -> Locator:
        return self.page.get_by_role("region", name=title, exact=True)

    def rows(self, title: str) -> list[list[str]]:
        cells = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))"
        return self.panel(title).locator("tbody tr").evaluate_all(cells)

    def figures(self, title: str) -> dict[str, str]:
        panel = self.panel(title)
        return dict(
            zip(panel.locator("dt").all_inner_texts(), panel.locator("dd b").all_inner_texts(), strict=True)
        )

    def traces(self, title: str) -> list[dict]:
        """What the panel's plots were given to draw."""
        return self.panel(title).locator(".plot").evaluate_all("all => all.flatMap(plot => plot.traces)")

    def point(self, title: str, across: float, down: float) -> tuple[float, float]:
        """A place in a plot, from shares of its width and height."""
        area = self.panel(title).locator(".u-over").first
        area.scroll_into_view_if_needed()
        box = area.bounding_box()
        return box["x"] + across * box["width"], box["y"] + down * box["height"]

    def expect_refusals(self, *statuses: int) -> None:
        """Chromium logs an error for each refused request, also where the page expects it."""
        assert {fault.partition("status of ")[2][:3] for fault in self.faults} == set(map(str, statuses))
        self.faults.clear()
