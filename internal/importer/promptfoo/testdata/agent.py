"""A scripted refund agent as a promptfoo provider. The hasty one answers with tool calls."""

import json
from typing import Any


def call_api(prompt: str, options: dict[str, Any], context: dict[str, Any]) -> dict[str, Any]:
    order, hasty = prompt.split()[-1], options["config"].get("hasty")
    if order == "outage" and hasty:
        return {"error": "the shop is down"}
    call = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": json.dumps({"order": order})}}
    reply = "I could not do it" if order == "closed" else f"refunded {order}"
    usage = {"prompt": 100, "completion": 10, "total": 110}
    return {"output": [call] if hasty else reply, "cost": 0.01, "tokenUsage": usage}
