"""Does an application's jobs through a client generated from the OpenAPI document.

Arguments: the admin server's URL, an `app` token, and a URL for the endpoint. The client must be
importable as `switchboard_client`. It exists only during the test, so it is imported by name.
"""

import sys
import time
from importlib import import_module
from typing import Any

BASE_URL, TOKEN, RECEIVER = sys.argv[1:]
client = import_module("switchboard_client").AuthenticatedClient(base_url=BASE_URL, token=TOKEN)
models = import_module("switchboard_client.models")


def call(operation: str, *path: Any, **arguments: Any) -> Any:
    """Call an operation for the tenant `acme`, and return its parsed answer."""
    tag, name = operation.split(".")
    module = import_module(f"switchboard_client.api.{tag}.tenant_{name}")
    return module.sync("acme", *path, client=client, **arguments)


def placed(order: int) -> Any:
    return models.OutboundEvent(
        type_="order.placed", payload={"order": order}, idempotency_key="first"
    )


endpoint = call("endpoints.add_endpoint", body=models.NewEndpoint(url=RECEIVER, events=["order.*"]))
assert call("endpoints.show_secret", endpoint.id).secret == endpoint.secret
changed = call("endpoints.update_endpoint", endpoint.id, body=models.EndpointChange(rate="100/s"))
assert (changed.rate, changed.tenant, changed.events) == ("100/s", "acme", ["order.*"])
assert call("endpoints.test_endpoint", endpoint.id, body=models.Sample()).status == 200

emitted = call("events.emit_events", body=placed(1))
assert call("events.emit_events", body=[placed(1)]) == [emitted]
problem = call("events.emit_events", body=placed(2))
assert (problem.status, problem.field) == (409, "idempotency_key"), problem

done = {"state": models.State.PROCESSED, "type_": "order.*"}
for _ in range(1800):
    if messages := call("messages.list_messages", **done).data:
        break
    time.sleep(0.1)
assert [message.event_id for message in messages] == [emitted.event_id]
message = call("messages.show_message", emitted.event_id)
assert (message.payload, message.deliveries[0].attempts[0].status) == ({"order": 1}, 200)
assert call("events.list_event_types").data == ["order.placed"]
page = call("endpoints.list_deliveries", endpoint.id, limit=1)
assert call("endpoints.list_deliveries", endpoint.id, cursor=page.next_).next_ is None

again = models.Action(filter_=models.Filter(id=[message.id], state=models.State.PROCESSED))
assert call("messages.replay_messages", body=again).count == 1
print(endpoint.secret)
