"""A page on which your customers look after their own webhooks.

It holds an `app` token and nothing else of Switchboard's: no binary, database or key.

    pip install flask httpx
    export SWITCHBOARD_TOKEN=$(switchboard token add settings-page --role app)
    flask --app examples/settings_page/app.py run

To use it in your application, replace `sign_in` and `current_tenant` with your own.
"""

import os
import secrets
from typing import Any
from urllib.parse import quote

import httpx
from flask import Flask, abort, flash, redirect, render_template, request, session, url_for
from werkzeug.wrappers import Response

# What your application emits. The page offers any other type that a customer has been sent, too.
EVENT_TYPES = {"order.placed", "order.shipped", "invoice.paid"}
DEMO_CUSTOMERS = ["acme", "globex"]
# The message's state that a resend asks for, by the state of the delivery.
RESENDABLE = {"delivered": "processed", "failed": "failed", "cancelled": "cancelled"}

app = Flask(__name__)
app.secret_key = os.environ.get("SECRET_KEY") or secrets.token_hex()
app.config["SESSION_COOKIE_SAMESITE"] = "Lax"

switchboard = httpx.Client(
    base_url=os.environ.get("SWITCHBOARD_ADMIN_URL", "http://127.0.0.1:8081"),
    headers={"Authorization": f"Bearer {os.environ['SWITCHBOARD_TOKEN']}"},
    # A test waits for the customer's server.
    timeout=60,
    trust_env=False,
)


class Refused(Exception):
    """Switchboard did not take what the customer typed, and said why."""


def current_tenant() -> str:
    """Who is signed in. It must come from the session, and never from the request."""
    tenant: str = session.get("tenant") or abort(redirect(url_for("sign_in_form")))
    return tenant


def call(method: str, path: str, **options: Any) -> Any:
    """Ask under the customer's own prefix, where no other customer's things exist."""
    # Dots too, because an HTTP client would take `..` as a step out of the prefix.
    tenant = quote(current_tenant(), safe="").replace(".", "%2E")
    answer = switchboard.request(method, f"/v1/tenants/{tenant}{path}", **options)
    if answer.status_code == 404:
        abort(404)
    if answer.status_code in (400, 409, 413):
        problem = answer.json()
        if "field" in problem:
            raise Refused(problem["detail"])
        # Without a field it may be about our own set-up, which is not for customers' eyes.
        app.logger.warning("Switchboard refused: %s", problem["detail"])
        raise Refused("That cannot be done as things stand.")
    return answer.raise_for_status().json()


def everything(path: str) -> list[Any]:
    """Every page of a list."""
    page = call("GET", path)
    items: list[Any] = page["data"]
    while page["next"]:
        page = call("GET", path, params={"cursor": page["next"]})
        items += page["data"]
    return items


def offered_types() -> set[str]:
    return EVENT_TYPES.union(everything("/event-types"))


def chosen_fields() -> dict[str, Any]:
    return {"url": request.form["url"].strip(), "events": request.form.getlist("events")}


def back_to(endpoint_id: int, news: str) -> Response:
    flash(news)
    return redirect(url_for("show_endpoint", endpoint_id=endpoint_id), 303)


@app.before_request
def refuse_forms_from_other_sites() -> None:
    expected = session.setdefault("csrf", secrets.token_hex())
    given = request.form.get("csrf", "")
    if request.method == "POST" and not secrets.compare_digest(given.encode(), expected.encode()):
        abort(403)


@app.after_request
def keep_pages_private(response: Response) -> Response:
    response.headers["Cache-Control"] = "no-store"
    response.headers["Content-Security-Policy"] = "script-src 'none'; frame-ancestors 'none'"
    return response


@app.errorhandler(Refused)
def explain_refusal(refusal: Refused) -> tuple[str, int]:
    return render_template("problem.html", problem=str(refusal)), 400


@app.errorhandler(httpx.HTTPError)
def explain_outage(error: httpx.HTTPError) -> tuple[str, int]:
    app.logger.error("Switchboard failed: %s", error)
    return render_template("problem.html", problem="Please try again in a moment."), 503


@app.get("/sign-in")
def sign_in_form() -> str:
    return render_template("sign_in.html", customers=DEMO_CUSTOMERS)


@app.post("/sign-in")
def sign_in() -> Response:
    """A stand-in, which lets anyone be any of the demo's customers."""
    if request.form["tenant"] not in DEMO_CUSTOMERS:
        abort(403)
    session["tenant"] = request.form["tenant"]
    return redirect(url_for("list_endpoints"), 303)


@app.get("/")
def list_endpoints() -> str:
    return render_template("list.html", endpoints=everything("/endpoints"), types=offered_types())


@app.post("/endpoints")
def add_endpoint() -> Response:
    endpoint = call("POST", "/endpoints", json=chosen_fields())
    return back_to(endpoint["id"], "Added. Verify its webhooks with the signing secret.")


@app.get("/endpoints/<int:endpoint_id>")
def show_endpoint(endpoint_id: int, secret: str | None = None) -> str:
    endpoint = call("GET", f"/endpoints/{endpoint_id}")
    cursor = {"cursor": request.args["cursor"]} if request.args.get("cursor") else {}
    return render_template(
        "endpoint.html",
        endpoint=endpoint,
        secret=secret,
        types=offered_types().union(endpoint["events"]),
        deliveries=call(
            "GET", f"/endpoints/{endpoint_id}/deliveries", params={"limit": 20, **cursor}
        ),
        resendable=RESENDABLE,
    )


@app.post("/endpoints/<int:endpoint_id>")
def update_endpoint(endpoint_id: int) -> Response:
    change = chosen_fields() | {"active": "active" in request.form}
    call("PATCH", f"/endpoints/{endpoint_id}", json=change)
    return back_to(endpoint_id, "Saved.")


@app.post("/endpoints/<int:endpoint_id>/secret")
def show_secret(endpoint_id: int) -> str:
    return show_endpoint(endpoint_id, call("GET", f"/endpoints/{endpoint_id}/secret")["secret"])


@app.post("/endpoints/<int:endpoint_id>/rotate")
def rotate_secret(endpoint_id: int) -> Response:
    call("POST", f"/endpoints/{endpoint_id}/rotate")
    return back_to(endpoint_id, "There is a new secret. The old one signs too for 24 hours.")


@app.post("/endpoints/<int:endpoint_id>/test")
def send_test(endpoint_id: int) -> Response:
    error = call("POST", f"/endpoints/{endpoint_id}/test")["error"]
    return back_to(endpoint_id, f"The test failed: {error}" if error else "The test arrived.")


@app.post("/endpoints/<int:endpoint_id>/resend/<int:message_id>")
def resend(endpoint_id: int, message_id: int) -> Response:
    state = RESENDABLE.get(request.form["state"]) or abort(400)
    only = {"id": [message_id], "endpoint": str(endpoint_id), "state": state}
    call("POST", "/messages/replay", json={"filter": only})
    return back_to(endpoint_id, "It will be sent again in a moment.")


@app.post("/endpoints/<int:endpoint_id>/remove")
def remove_endpoint(endpoint_id: int) -> Response:
    call("DELETE", f"/endpoints/{endpoint_id}")
    flash("Removed.")
    return redirect(url_for("list_endpoints"), 303)
