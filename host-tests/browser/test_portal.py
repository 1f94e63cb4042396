"""The portal, as a customer uses it: on its own, in a frame, on a phone and by keyboard."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, Literal
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Page, Route, expect

from accessibility import faults_of
from console import Console
from installation import MARKUP, Application, Site, unique, wait_for

TENANTS = [f"customer-{number}" for number in range(20)]
CATALOGUE = {
    "order.placed": {"description": MARKUP, "example": {"a": MARKUP}, "schema": {"type": "object"}},
    "order.lost": {"deprecated": True},
    "order.gone": {"archived": True},
}
LOGO = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1 1"><rect width="1" height="1"/></svg>'
)
NewConsole = Callable[..., Console]


class Shop:
    """An installation with a portal. Its application's own pages are on another site."""

    def __init__(self, site: Site, application: Application) -> None:
        self.site, self.application, self.free_tenants = site, application, iter(TENANTS)
        site.application = application
        hosts = ", ".join(f'{{ host = "127.0.0.1", tenant = "{name}" }}' for name in TENANTS)
        with (site.directory / "switchboard.toml").open("a") as config:
            config.write(f'[outbox]\nretry_schedule = ["1h"]\nallowed_hosts = [{hosts}]\n')
        site.run("catalogue", "load", "-", text=json.dumps(CATALOGUE))
        site.start_admin().start_worker()
        site.reporting_node()
        (site.directory / "logo.svg").write_text(LOGO)
        self.origin = application.url.replace("127.0.0.1", "localhost")
        options = ["--name", "Example Shop", "--colour", "#ffcc00", "--logo", "logo.svg"]
        options += ["--api", site.url, "--addr", "127.0.0.1:0", "--frame-origin", self.origin]
        self.url = site.start("listening", "portal", *options)[1]["url"]

    def link(self, tenant: str, *more: str) -> str:
        made = self.site.run("tenant", "link", tenant, *more)[0]["url"]
        return f"{self.url}/login?{urlsplit(made).query}"

    def enter(self, page: Page, tenant: str, *more: str) -> Console:
        page.goto(self.link(tenant, *more))
        page.get_by_role("heading", name="Endpoints").wait_for()
        return Console(page, page.url)

    def failing_endpoint(self) -> tuple[str, Any]:
        """A new tenant, and its endpoint, which has just failed to take an event."""
        tenant, path = next(self.free_tenants), unique("broken-")
        self.application.broken.add(path)
        endpoint = self.site.endpoint(tenant, path + "/long" * 20, "--description", MARKUP)
        event = self.site.emit("order.placed", tenant, json.dumps({MARKUP: MARKUP}))
        return tenant, endpoint | {"event_id": event["event_id"]}


@pytest.fixture(scope="module")
def shop(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Shop]:
    with ExitStack() as cleanup:
        application = Application()
        cleanup.callback(application.shutdown)
        yield Shop(Site(tmp_path_factory.mktemp("shop"), cleanup, roles=()), application)


def test_a_customer_finds_the_cause_mends_it_and_gets_what_was_missed(
    shop: Shop, new_console: NewConsole
) -> None:
    tenant, endpoint = shop.failing_endpoint()
    portal = shop.enter(new_console("").page, tenant)
    portal.press("See why")
    portal.says("Your server answered 500 Internal Server Error")
    portal.says(f"It said {MARKUP}")
    portal.press("order.placed")
    portal.says("The next try is in")
    # This uses the event's last try up, so that only a recovery sends it.
    portal.press("Send now")
    portal.says("We have given up")

    portal.open(f"endpoint?id={endpoint['public_id']}")
    portal.press("Change the URL")
    mended = unique("mended-")
    portal.page.get_by_label("URL", exact=True).fill(f"{shop.application.url}/{mended}")
    portal.press("Save")
    portal.press("Send a test")
    portal.page.get_by_label("Event type").select_option("order.placed")
    portal.press("Send the test")
    portal.says("The test succeeded")
    portal.press("Send what it missed")
    portal.press("Send 1 event")
    portal.says("This endpoint works")
    assert shop.application.count(mended) == 2
    expect(portal.page.locator("#injected")).to_have_count(0)


def test_an_endpoint_is_added_secured_paused_rotated_and_removed(
    shop: Shop, new_console: NewConsole
) -> None:
    tenant = next(shop.free_tenants)
    portal = shop.enter(new_console("").page, tenant)
    page = portal.page

    def stored() -> Any:
        [only] = shop.site.run("endpoint", "list", "--tenant", tenant)
        return only

    portal.press("Add an endpoint")
    page.get_by_label("URL", exact=True).fill("http://10.0.0.1/")
    page.get_by_label("Only the types that I choose").check()
    expect(page.get_by_label("order.gone")).to_have_count(0)
    page.get_by_label("order.placed").check()
    portal.press("Add the endpoint")
    portal.says("cannot be reached from the internet")
    page.get_by_label("URL", exact=True).fill(shop.application.url)
    page.get_by_role("button", name="Add the endpoint").dblclick()
    secret = page.locator("#secret").inner_text()
    assert stored()["events"] == ["order.placed"]

    portal.press("Rotate the secret")
    portal.says("Rotate the secret?")
    portal.press("Rotate the secret")
    expect(page.locator("#secret")).not_to_have_text(secret)
    portal.press("Go to the endpoint")

    portal.press("Change the headers")
    page.get_by_label("Headers to add").fill("X-Key: one\n\nX-Other: two\n")
    portal.press("Save")
    portal.press("Change the headers")
    page.get_by_label("Remove X-Other").check()
    portal.press("Save")
    expect(page.locator("#settings .tag")).to_have_text(["order.placed", "X-Key"])

    portal.press("Change OAuth2")
    for label, value in [("Token URL", "nonsense"), ("Client id", "a"), ("Client secret", "b")]:
        page.get_by_label(label, exact=True).fill(value)
    portal.press("Save")
    expect(page.get_by_label("Token URL")).to_be_focused()
    page.get_by_label("Client secret").fill("b")
    page.get_by_label("Token URL").fill(shop.application.url)
    portal.press("Save")

    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), cwd=shop.site.directory, check=True, capture_output=True)
    portal.press("Change the client certificate")
    for label, file in [("Certificate", "cert.pem"), ("Private key", "key.pem")]:
        page.get_by_label(label, exact=True).fill((shop.site.directory / file).read_text())
    portal.press("Save")
    portal.says("Valid until")
    assert stored()["has_oauth2"]
    portal.press("Change OAuth2")
    portal.press("Remove OAuth2")
    portal.press("Remove")
    assert not stored()["has_oauth2"]

    portal.press("Pause")
    assert stored()["paused"]
    portal.press("Resume")
    portal.press("Remove")
    assert not stored()["paused"]
    portal.press("Remove the endpoint")
    portal.says("You have no endpoints yet")
    portal.press("Sign out")
    portal.open()
    portal.says("Your session has ended")


def test_two_tabs_keep_their_own_tenants_and_a_link_works_once(
    shop: Shop, new_console: NewConsole
) -> None:
    (first, _), second = shop.failing_endpoint(), next(shop.free_tenants)
    tab = shop.enter(new_console("").page, first)
    tab.press("Add an endpoint")
    other, link = tab.page.context.new_page(), shop.link(second)
    other.goto(link)
    other.get_by_text("You have no endpoints yet").wait_for()
    tab.page.get_by_label("URL", exact=True).fill("https://hooks.example.com/")
    tab.press("Add the endpoint")
    counts = [len(shop.site.run("endpoint", "list", "--tenant", one)) for one in (first, second)]
    assert counts == [2, 0]
    other.goto(link)
    other.get_by_text("This link no longer works").wait_for()


@pytest.mark.parametrize("has_cookies", [True, False])
def test_it_works_in_a_frame_on_another_site(
    shop: Shop, new_console: NewConsole, has_cookies: bool
) -> None:
    (tenant, _), page = shop.failing_endpoint(), new_console("").page
    devtools = page.context.new_cdp_session(page)
    devtools.send("Network.enable")
    restrictions = {
        "enableThirdPartyCookieRestriction": True,
        "disableThirdPartyCookieMetadata": True,
        "disableThirdPartyCookieHeuristics": True,
    }
    devtools.send("Network.setCookieControls", restrictions)

    def without_its_cookie(route: Route) -> None:
        """Stands for a browser that gives a frame no cookie, not even a partitioned one."""
        answer = route.fetch()
        page.context.clear_cookies()
        headers = {name: value for name, value in answer.headers.items() if name != "set-cookie"}
        route.fulfill(body=answer.body(), headers=headers)

    if not has_cookies:
        page.route("**/login?*", without_its_cookie)
    page.goto(shop.origin)
    page.set_content(f'<iframe src="{shop.link(tenant)}" width="900" height="700"></iframe>')
    frame = page.frame_locator("iframe")
    for name in ["See why", "The latest attempt"]:
        frame.get_by_role("link", name=name).click()
    with page.expect_download() as download:
        frame.get_by_role("link", name="Download").click()
    assert json.loads(download.value.path().read_text())["data"] == {MARKUP: MARKUP}
    frame.get_by_role("link", name="Example Shop").click()
    frame.get_by_role("link", name="Add an endpoint").click()
    frame.get_by_label("URL", exact=True).fill("https://hooks.example.com/")
    frame.get_by_role("button", name="Add the endpoint").click()
    expect(frame.locator("#secret")).to_contain_text("whsec_")

    address = page.frames[1].url
    assert ("sbv_" in address) != has_cookies
    page.goto(address)
    page.get_by_text("Your session has ended").wait_for()


def test_an_origin_that_is_not_listed_cannot_frame_it(shop: Shop, new_console: NewConsole) -> None:
    # The browser reports the refusal as an error, so this page is not one that fails on errors.
    page, refusals = new_console("").page.context.new_page(), []
    page.on("console", lambda message: refusals.append(message.text))
    page.goto(shop.application.url)
    page.set_content(f'<iframe src="{shop.link("anyone")}"></iframe>')
    assert any("frame-ancestors" in text for text in refusals)


@pytest.mark.parametrize(("colours", "width"), [("light", 1280), ("dark", 320), ("light", 768)])
def test_every_page_passes_axe_fits_and_keeps_text_as_text(
    shop: Shop, new_console: NewConsole, colours: Literal["light", "dark"], width: int
) -> None:
    tenant, endpoint = shop.failing_endpoint()
    shop.site.run("tenant", "set", tenant, "--name", MARKUP)
    options = {"viewport": {"width": width, "height": 800}, "reduced_motion": "reduce"}
    portal = shop.enter(new_console("", color_scheme=colours, **options).page, tenant)
    names = "endpoint edit headers oauth2 certificate secret rotate remove test recover".split()
    paths = [f"{name}?id={endpoint['public_id']}" for name in names]
    paths += [f"delivery?id={endpoint['public_id']}&event={endpoint['event_id']}"]
    paths += ["", "add", "events", "event?name=order.placed", "verify", "nowhere", "../other/"]
    faults = {}
    for path in paths:
        portal.open(path)
        faults[path] = faults_of(portal.page, width)
        assert portal.page.locator("#injected").count() == 0
        assert "switchboard" not in portal.page.inner_text("body").lower()
    assert {path: found for path, found in faults.items() if found} == {}


def test_the_keyboard_is_enough(shop: Shop, new_console: NewConsole) -> None:
    tenant, _ = shop.failing_endpoint()
    portal = shop.enter(new_console("").page, tenant)

    def press(name: str) -> None:
        for _ in range(40):
            portal.page.keyboard.press("Tab")
            if portal.page.evaluate("document.activeElement.textContent") == name:
                with portal.page.expect_navigation():
                    return portal.page.keyboard.press("Enter")
        raise AssertionError(f"the keyboard does not reach {name}")

    for name in ["See why", "Send a test", "Send the test", "Back to the endpoint", "Pause"]:
        press(name)
    portal.says("This endpoint is paused")


def test_a_read_only_session_has_no_button_that_changes(
    shop: Shop, new_console: NewConsole
) -> None:
    tenant, endpoint = shop.failing_endpoint()
    portal = shop.enter(new_console("").page, tenant, "--read-only")
    for name in ["See why", "order.placed"]:
        portal.press(name)
        expect(portal.page.locator("main form[method=post], main a.primary")).to_have_count(0)
    portal.open(f"secret?id={endpoint['public_id']}")
    portal.says("You have read-only access")


def test_a_page_comes_back_by_itself_after_an_outage(shop: Shop, new_console: NewConsole) -> None:
    portal = shop.enter(new_console("").page, next(shop.free_tenants))
    shop.site.admin.kill()
    wait_for("the admin server's end", lambda: shop.site.admin.poll() is not None)
    portal.says("This page is not updating")
    portal.page.reload()
    portal.says("Temporarily unavailable")
    shop.site.start_admin()
    portal.says("You have no endpoints yet")
