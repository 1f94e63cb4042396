"""Runs `switchboard demo`, and takes the manual's screenshots or one of every screen."""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Literal

from playwright.sync_api import Browser, Page, expect, sync_playwright

from chromium import launch

Colours = Literal["light", "dark"]

LOOKS: dict[str, tuple[Colours, int]] = {
    "light": ("light", 1280),
    "dark": ("dark", 1280),
    "phone": ("light", 320),
}
SCREENS = {
    "overview": "",
    "week": "?period=week",
    "messages": "messages",
    "failed": "messages?state=failed",
    "search": "messages?q=customer7@example.com&type=invoice.*",
    "not-found": "messages?q=evt_missing",
    "replay": "actions/replay?source=stripe&state=failed",
    "erase": "actions/erase?tenant=acme",
    "endpoints": "endpoints",
    "endpoint": "endpoints/3",
    "add-endpoint": "endpoints/new",
    "recover": "endpoints/3/recover",
    "secret": "endpoints/3/secret",
    "sources": "sources",
    "source": "sources/stripe-eu",
    "incidents": "incidents",
    "nodes": "nodes",
    "audit": "audit",
    "no-such-page": "nowhere",
    "sign-in": "sign-in",
}
# The oldest message on each of these lists is opened.
MESSAGES = {
    "failed-message": "messages?state=failed&source=stripe",
    "pending-message": "messages?state=pending&source=outbox",
    "processed-message": "messages?state=processed&type=orders/*",
}


def signed_in(browser: Browser, demo: dict[str, str], look: str, scale: float) -> Page:
    colours, width = LOOKS[look]
    page = browser.new_page(
        base_url=demo["url"],
        color_scheme=colours,
        viewport={"width": width, "height": 800},
        device_scale_factor=scale,
    )
    page.goto("sign-in")
    page.get_by_label("Token").fill(demo["token"])
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("heading", name="Overview").wait_for()
    return page


def visit(page: Page, path: str) -> None:
    page.goto(f"./{path}")
    expect(page.locator("[data-loading]")).to_have_count(0, timeout=60_000)


def every_screen(browser: Browser, demo: dict[str, str], directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for look in LOOKS:
        page = signed_in(browser, demo, look, scale=1)
        for name, path in (SCREENS | MESSAGES).items():
            visit(page, path)
            if name in MESSAGES:
                visit(page, page.locator("a.name").last.get_attribute("href") or "")
            page.screenshot(path=directory / f"{name}-{look}.png", full_page=True)
        page.close()


def portal(browser: Browser, demo: dict[str, str], path: Path) -> None:
    page = browser.new_page(viewport={"width": 1180, "height": 800}, device_scale_factor=1.5)
    page.goto(demo["portal"])
    page.get_by_role("link", name="See why").click()
    page.get_by_role("heading", name="Deliveries", exact=True).wait_for()
    page.screenshot(path=path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("switchboard", help="the program")
    parser.add_argument("--all", type=Path, metavar="DIRECTORY", help="take every screen")
    arguments = parser.parse_args()

    command = [arguments.switchboard, "demo", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process, sync_playwright() as driver:
        try:
            assert process.stdout is not None
            demo, browser = json.loads(process.stdout.readline()), launch(driver)
            if arguments.all:
                every_screen(browser, demo, arguments.all)
            else:
                page = signed_in(browser, demo, "light", scale=1.5)
                visit(page, "")
                page.screenshot(path=Path(__file__).parents[2] / "docs/console.png", full_page=True)
                portal(browser, demo, Path(__file__).parents[2] / "docs/portal.png")
        finally:
            process.terminate()


if __name__ == "__main__":
    main()
