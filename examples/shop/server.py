"""The shop's MCP server. It stores its state in shop.db in the working directory."""

import sqlite3

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="WARNING")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def get_order(order: str) -> dict[str, str | int]:
    """Look an order up."""
    row = sqlite3.connect("shop.db").execute("select total from orders where id = ?", (order,)).fetchone()
    if row is None:
        raise ValueError(f"there is no order {order}")
    return {"order": order, "total": row[0]}


@server.tool()
def refund(order: str, amount: int, idempotency_key: str | None = None) -> str:
    """Pay an amount back. A second call with the same idempotency key pays nothing more."""
    with sqlite3.connect("shop.db") as db:
        db.execute("insert or ignore into refunds values (?, ?, ?)", (order, amount, idempotency_key))
    return "refunded"


if __name__ == "__main__":
    server.run()
