#!/usr/bin/env python3
"""Records an order and announces it in one transaction.

python3 emit.py switchboard.db 1001
"""

import json
import sqlite3
import sys


def place_order(database: sqlite3.Connection, order: str) -> None:
    # IMMEDIATE, or SQLite may refuse the first write when the worker has written meanwhile.
    database.execute("BEGIN IMMEDIATE")
    with database:
        database.execute("CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY)")
        database.execute("INSERT OR IGNORE INTO orders VALUES (?)", [order])
        database.execute(
            "INSERT INTO switchboard_emit (event_type, payload, idempotency_key) VALUES (?, ?, ?)",
            ["order.placed", json.dumps({"order": order}), order],
        )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    place_order(sqlite3.connect(sys.argv[1], isolation_level=None), sys.argv[2])
