"""A function that lives for one call, and guards its database with the board's breaker and bulkhead.

python handler.py DATABASE ORDER_ID
"""

import json
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

BOARD = os.environ.get("FUSEBOARD_URL", "http://127.0.0.1:7070")


class Refused(Exception):
    """The breaker is open, or the bulkhead is full."""


def post(path: str, body: dict[str, str]) -> Any:
    headers = {"x-api-key": os.environ.get("FUSEBOARD_KEY", "")}
    # Longer than the bulkhead's max_wait.
    with urlopen(Request(BOARD + path, json.dumps(body).encode(), headers), timeout=6) as answer:
        return json.load(answer)


@contextmanager
def permit(upstream: str, its_faults: type[Exception]) -> Iterator[None]:
    """Only `its_faults` count against the upstream. If the board is down, the work goes unguarded."""
    path, verdict = None, "rejected"
    try:
        path = f"/permits/{upstream}/{post(f'/permits/{upstream}', {})['id']}"
    except HTTPError as refusal:
        if refusal.code != 503:
            raise
        raise Refused(json.load(refusal)["error"]["message"]) from None
    except OSError as error:
        print(f"going on without the board: {error}", file=sys.stderr)
    try:
        yield
        verdict = "success"
    except its_faults:
        verdict = "failed"
        raise
    finally:
        if path:
            with suppress(OSError):
                post(path, {"verdict": verdict})


def handler(database: Path, order: str) -> str:
    try:
        with (
            permit("orders-db", sqlite3.OperationalError),
            closing(sqlite3.connect(f"{database.absolute().as_uri()}?mode=ro", uri=True)) as db,
        ):
            row = db.execute("SELECT status FROM orders WHERE id = ?", [order]).fetchone()
    except Refused as why:
        return f"not tried: {why}"
    except sqlite3.OperationalError as error:
        return f"failed: {error}"
    return f"order {order}: {row[0] if row else 'unknown'}"


if __name__ == "__main__":
    print(handler(Path(sys.argv[1]), sys.argv[2]))
