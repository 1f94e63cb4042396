"""The console in a browser, as a person uses it."""

from typing import Any

from playwright.sync_api import Locator, Page, expect


class Console:
    def __init__(self, page: Page, url: str) -> None:
        self.page, self.url = page, url

    def sign_in(self, token: str) -> "Console":
        if self.page.url == "about:blank":
            self.open()
        self.page.get_by_label("Token", exact=True).fill(token)
        self.press("Sign in")
        return self

    def open(self, path: str = "") -> None:
        self.page.goto(self.url + path)
        self.settle()

    def open_message(self, message: Any) -> None:
        self.open(f"messages/{message['id']}")

    def settle(self) -> None:
        """Waits for whatever the first answer left out."""
        self.page.wait_for_load_state()
        expect(self.page.locator("[data-loading]")).to_have_count(0)

    def press(self, name: str, within: Locator | None = None) -> None:
        """Presses the one button or link with this name."""
        place = within or self.page.locator("body")
        button = place.get_by_role("button", name=name, exact=True)
        button.or_(place.get_by_role("link", name=name, exact=True)).click()
        self.settle()

    def search(self, text: str) -> None:
        self.page.get_by_role("searchbox").last.fill(text)
        with self.page.expect_navigation():
            self.page.keyboard.press("Enter")
        self.settle()

    def keep_updating(self) -> None:
        """Keeps coming back to the tab, to save waiting for the updates of a busy machine."""
        event = "new Event('visibilitychange')"
        self.page.evaluate(f"setInterval(() => document.dispatchEvent({event}), 500)")

    def says(self, text: str) -> None:
        expect(self.page.locator("main")).to_contain_text(text)

    def rows(self) -> Locator:
        return self.page.locator("tr[data-opens]")

    def lists(self, *messages: Any) -> None:
        expect(self.rows()).to_have_count(len(messages))
        for message in messages:
            expect(self.page.locator(f"#message-{message['id']}")).to_be_visible()
