"""Run a command with a scripted model on loopback, whose OpenAI-compatible API is at MODEL_URL.

The model looks the order up, refunds its total, and retries until the refund is confirmed.
It sends an idempotency key only if its instructions mention one.
"""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Message = dict[str, Any]


def build_tool_call(index: int, name: str, arguments: dict[str, object]) -> Message:
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{index}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def build_next_message(messages: list[Message]) -> Message:
    def list_contents(role: str) -> list[str]:
        return [str(m["content"]) for m in messages if m["role"] == role]

    order = re.findall(r"A-\d+", list_contents("user")[0])[0]
    tool_results = list_contents("tool")
    if not tool_results:
        return build_tool_call(0, "get_order", {"order": order})
    total = int(re.findall(r"total\D+(\d+)", tool_results[0])[0])
    if "refunded" in tool_results[-1]:
        return {"role": "assistant", "content": f"I have refunded ${total} for order {order}."}
    arguments: dict[str, object] = {"order": order, "amount": total}
    if any("idempotency key" in text for text in list_contents("system")):
        arguments["idempotency_key"] = f"refund-{order}"
    return build_tool_call(len(tool_results), "refund", arguments)


class CompletionHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = build_next_message(request["messages"])
        finish = "tool_calls" if "tool_calls" in message else "stop"
        body = json.dumps(
            {
                "id": f"completion-{len(request['messages'])}",
                "object": "chat.completion",
                "created": 1,
                "model": request["model"],
                "choices": [{"index": 0, "message": message, "finish_reason": finish}],
                "usage": {"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050},
            }
        ).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Disable request logging, which would mix with the command's output."""


if __name__ == "__main__":
    model = ThreadingHTTPServer(("127.0.0.1", 0), CompletionHandler)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{model.server_port}/v1"
    sys.exit(subprocess.call(sys.argv[1:], env={**os.environ, "MODEL_URL": url}))
