"""An application in another language. It emits 1, 2, 3 and 4 once each, and nothing else."""

import json
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psycopg

URL = sys.argv[1]
SQLITE = URL.startswith("sqlite://")


def begin() -> Any:
    if not SQLITE:
        return psycopg.connect(URL)
    connection = sqlite3.connect(URL.removeprefix("sqlite://"), isolation_level=None, timeout=60)
    connection.execute("BEGIN IMMEDIATE")
    return connection


def emit(connection: Any, payload: object, key: str | None = None, **more: str | None) -> Any:
    row = {"event_type": "thing", "payload": payload, "idempotency_key": key} | more
    marks = ", ".join(["?" if SQLITE else "%s"] * len(row))
    insert = f"INSERT INTO switchboard_emit ({', '.join(row)}) VALUES ({marks})"
    connection.execute(insert, list(row.values()))
    return connection


def refused(why: str, payload: object, key: str | None = None, **more: str | None) -> None:
    connection = begin()
    try:
        emit(connection, payload, key, **more)
    except (sqlite3.Error, psycopg.Error) as error:
        assert why in str(error), error
    else:
        raise AssertionError(f"not refused: {why}")
    connection.close()


emit(begin(), "0", "first").rollback()
emit(begin(), "1", "first").commit()
# A repeat neither aborts the transaction nor hides what follows it.
emit(emit(begin(), "1", "first"), b"2" if SQLITE else "2", event_id="mine").commit()
with ThreadPoolExecutor(8) as pool:
    list(pool.map(lambda _: emit(begin(), "3", "raced").commit(), range(8)))
emit(begin(), '{"n": 4, "big": 123456789012345678901234567890.10}').commit()

refused("other content", "9", "first")
refused("other content", "1", "first", event_type="other")
refused("event_id has been used", "9", event_id="mine")
refused("event_id must be", "9", event_id="a.b")
refused("event_type must be", "9", event_type=None)
refused("tenant must be", "9", tenant="")
refused("too large", json.dumps("x" * (10 << 20)))
for text in ["{", "", "{'a': 1}", "NaN", None]:
    refused("not JSON", text)
