"""A reward server for the plug-in `remote`: python reward_server.py PORT. It needs only Pillow, and not anialign."""

import io
import json
import sys
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, HTTPServer

from PIL import Image, ImageStat


def brightness(picture: str) -> float:
    return ImageStat.Stat(Image.open(io.BytesIO(b64decode(picture))).convert("L")).mean[0] / 255


def score(sample: dict) -> float | None:
    """Score how closely a clip keeps the brightness of its start image. Your model goes here."""
    if sample["image"] is None:
        return None
    start = brightness(sample["image"])
    return 1 - max(abs(brightness(frame) - start) for frame in sample["frames"])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if request["protocol"] != 1:
                raise ValueError("this server speaks protocol 1")
            status, reply = 200, {"scores": [score(sample) for sample in request["samples"]]}
        except (KeyError, OSError, TypeError, ValueError) as error:
            status, reply = 400, {"error": repr(error)}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
