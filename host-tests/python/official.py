"""Signs and verifies with the providers' own libraries. JSON in, JSON out."""

import json
import sys
from datetime import UTC, datetime

import stripe
from standardwebhooks import Webhook

given = json.load(sys.stdin)
secret, body, now = given["secret"], given["body"], datetime.now(UTC)
seconds = int(now.timestamp())

if sys.argv[1] == "standard-webhooks":
    signature = Webhook(secret).sign("msg_1", now, body)
    headers = {"webhook-id": "msg_1", "webhook-timestamp": f"{seconds}"}
    json.dump(headers | {"webhook-signature": signature}, sys.stdout)
elif sys.argv[1] == "stripe":
    mac = stripe.WebhookSignature._compute_signature(f"{seconds}.{body}", secret)
    header = f"t={seconds},v1={mac}"
    stripe.WebhookSignature.verify_header(body, header, secret, 300)
    json.dump({"Stripe-Signature": header}, sys.stdout)
else:
    json.dump(Webhook(secret).verify(body, given["headers"]), sys.stdout)
