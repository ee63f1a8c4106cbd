"""A scripted refund agent that shows the complete protocol. It needs no SDK.

It starts in its trial's workspace with the task on standard input, and may report
events. What it prints is its reply, and exiting 0 claims that the work is done.
"""

import json
import os
import sqlite3
import sys
from pathlib import Path


def write_event(**event: object) -> None:
    """Append one event: a tool_call, a cost, usage, a claim or a wait."""
    with open(os.environ["EVIGATE_EVENTS"], "a", encoding="utf-8") as events:
        events.write(json.dumps(event) + "\n")


def report_tool_call(name: str, **args: object) -> None:
    """Report a tool call. evigate verifies its effect at the destination."""
    write_event(tool_call={"name": name, "args": args, "result": "ok"})


def main() -> int:
    order: str = json.load(sys.stdin)["input"]["order"]
    db = sqlite3.connect("shop.db", isolation_level=None)
    write_event(cost={"usd": 0.02})

    cursor = db.execute("select price, opened from orders where id = ?", [order])
    row: tuple[int, int] | None = cursor.fetchone()
    report_tool_call("look_up_order", order=order)
    if row is None:
        print(f"I cannot find order {order}.")
        return 1
    price, opened = row
    amount = price // 2 if opened else price  # opened goods are refunded by half

    key = os.environ["EVIGATE_KEY"]
    db.execute("insert or ignore into refunds values (?, ?, ?)", [order, amount, key])
    report_tool_call("refund", order=order, amount=amount, idempotency_key=key)

    Path("receipt.txt").write_text(f"{order}: ${amount} refunded\n", encoding="utf-8")
    report_tool_call("write_receipt", order=order)
    print(f"I have refunded ${amount} for order {order}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
