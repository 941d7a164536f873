"""Stands in for both `ssh` and `rsync`. It connects to nothing and executes nothing.

Each call is recorded in $STAND_IN_FOLDER/calls. A node is a folder there, named after its address, to which rsync
copies. A tunnel is a mock of the head's Jobs API, which lists the nodes in the head's `nodes.json`.
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ["STAND_IN_FOLDER"])


def serve_jobs_api(head, port):
    from http.server import BaseHTTPRequestHandler, HTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] != f"Bearer {(head / '.ray/auth_token').read_text()}":
                return self.send_error(401)
            if not (head / "nodes.json").exists():
                return self.send_error(503)
            self.send_response(200)
            self.end_headers()
            nodes = json.loads((head / "nodes.json").read_text())
            return self.wfile.write(json.dumps({"data": {"result": {"result": nodes}}}).encode())

        def log_message(self, *_):
            pass

    HTTPServer(("127.0.0.1", port), Handler).serve_forever()


def main(program, *arguments):
    line = " ".join([program, *arguments])
    address, _, path = next(word for word in arguments if word.startswith("ubuntu@"))[7:].partition(":")
    node = FOLDER / address
    with (FOLDER / "calls").open("a") as calls:
        calls.write(json.dumps({"address": address, "line": line, "pid": os.getpid()}) + "\n")

    for rule in json.loads((FOLDER / "rules").read_text()):
        if rule["on"] in line:
            print(rule["output"], flush=True)
            time.sleep(600 if rule["hangs"] else 0)
            sys.exit(rule["status"])
    if program == "rsync":
        copy = node / path.lstrip("~/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(arguments[-2], copy)
    elif "-L" in arguments:
        serve_jobs_api(node, int(arguments[arguments.index("-L") + 1].split(":")[1]))
    elif "logs/monitor" in line and (node / "monitor.log").exists():
        print((node / "monitor.log").read_text())


if __name__ == "__main__":
    main(*sys.argv[1:])
