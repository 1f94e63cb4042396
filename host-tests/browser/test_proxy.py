"""Behind an nginx that adds TLS and a path prefix, with nothing configured for either."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import expect

from console import Console
from installation import Site, unique


@pytest.mark.skipif("PROXY_URL" not in os.environ, reason="needs nginx")
def test_under_a_prefix(tmp_path: Path, new_console: Callable[..., Console]) -> None:
    url = os.environ["PROXY_URL"]
    with ExitStack() as cleanup:
        site = Site(tmp_path, cleanup, os.environ["PROXIED_ADDR"]).start_everything()
        message = site.receive("now.a", unique(), fails=True)
        console = new_console(url)
        asked: list[str] = []
        console.page.on("request", lambda request: asked.append(request.url))

        console.open_message(message)
        console.sign_in(site.tokens["admin"])
        [cookie] = console.page.context.cookies()
        assert (cookie["path"], cookie["secure"]) == ("/tools/hooks", True)
        expect(console.page.locator("body")).to_have_css("margin", "0px")
        console.press("Cancel…")
        console.press("Cancel 1 message")
        console.says("Cancelled 1 message")
        assert console.page.url == f"{url}messages/{message['id']}"

        console.search("now.a")
        later = site.receive("now.a", unique())
        console.keep_updating()
        console.lists(message, later)
        console.press("Sign out")
        assert console.page.context.cookies() == []
        assert [one for one in asked if not one.startswith(url)] == []
