"""A stub model server, to run the example with no model and no key.

It ignores the question, and answers yes if the work contains the reference's limitation.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class CompletionHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        data = json.loads(request["messages"][-1]["content"])
        if data["reference"]["limitation"] in data["work"]:
            verdict = {"reason": "It gives the limitation.", "verdict": "yes"}
        else:
            verdict = {"reason": "It does not give the limitation.", "verdict": "no"}
        choice = {"finish_reason": "stop", "message": {"content": json.dumps(verdict)}}
        body = json.dumps({"model": "stand-in", "choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Disable request logging."""


if __name__ == "__main__":
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 8080
    server = ThreadingHTTPServer(("127.0.0.1", port), CompletionHandler)
    print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
    server.serve_forever()
