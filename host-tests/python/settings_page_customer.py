"""Uses the example settings page as two customers would, by the forms that it shows.

Arguments: the page's URL, and a URL for the endpoint. It prints each secret that it was shown.
"""

import html
import os
import re
import sys
import time

import httpx

PAGE, RECEIVER = sys.argv[1:]


class Customer:
    """A browser that is signed in, and the page that it has open."""

    def __init__(self, tenant: str) -> None:
        self.browser = httpx.Client(base_url=PAGE, follow_redirects=True, timeout=120)
        self.page = self.browser.get("/")
        self.press(tenant)

    def press(self, label: str, **typed: str | list[str]) -> str:
        """Submit the first form that has this button, and return the page that follows."""
        forms = re.findall(r"<form.*?</form>", self.page.text, re.DOTALL)
        form = next(form for form in forms if f">{label}</button>" in form)
        own = re.findall(r'(?:type="hidden"|<button) name="(\w+)" value="([^"]*)"', form)
        self.page = self.browser.post(find('action="(.*?)"', form), data=dict(own) | typed)
        return self.page.text

    def wait_for(self, path: str, pattern: str) -> None:
        for _ in range(1800):
            self.page = self.browser.get(path)
            if re.search(pattern, self.page.text, re.DOTALL):
                return
            time.sleep(0.1)
        raise AssertionError(f"{pattern} is not in {self.page.text}")

    def secret(self) -> str:
        return find('id="secret">(.*?)<', self.press("Show"))


def find(pattern: str, text: str) -> str:
    match = re.search(pattern, text)
    assert match, f"{pattern} is not in {text}"
    return html.unescape(match[1])


def emit(event_type: str) -> None:
    httpx.post(
        os.environ["SWITCHBOARD_ADMIN_URL"] + "/v1/tenants/acme/events",
        headers={"Authorization": "Bearer " + os.environ["SWITCHBOARD_TOKEN"]},
        json={"type": event_type, "payload": {}},
        timeout=120,
    ).raise_for_status()


acme = Customer("acme")
assert "no endpoints yet" in acme.page.text
assert "events: give 1 to" in acme.press("Add", url=RECEIVER)
acme.wait_for("/", "Add an endpoint")
assert "Added." in acme.press("Add", url=RECEIVER, events=["order.placed"])
endpoint = acme.page.url.path
assert "whsec_" not in acme.page.text
print(acme.secret())
assert "The test arrived." in acme.press("Send a test")

assert "Saved." in acme.press("Save", url=RECEIVER, events=["order.shipped"], active="on")
emit("order.placed")
emit("<b>bold</b>")
emit("order.shipped")
acme.wait_for(endpoint, r"order\.shipped<br><small>[^<]*</small></td>\s*<td>delivered")
assert "&lt;b&gt;bold" in acme.page.text and "<b>" not in acme.page.text
assert "new secret" in acme.press("Rotate")
print(acme.secret())
assert "sent again" in acme.press("Resend")
acme.wait_for(endpoint, r"<td>delivered<br><small></small></td>\s*<td>2<")

globex = Customer("globex")
assert "no endpoints yet" in globex.page.text and "bold" not in globex.page.text
assert globex.browser.get(endpoint).status_code == 404
form = {
    "csrf": find('name="csrf" value="(.*?)"', globex.page.text),
    "url": RECEIVER,
    "events": "order.placed",
    "state": "delivered",
}
actions = re.findall('action="(.*?)"', acme.page.text) + [f"{endpoint}/secret"]
assert len(set(actions)) >= 6, actions
for action in actions:
    assert globex.browser.post(action, data=form).status_code == 404, action
    assert acme.browser.post(action, data=form).status_code == 403, action

assert "no endpoints yet" in acme.press("Remove")
