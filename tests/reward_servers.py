"""Reward servers on loopback, in a thread of the test's own process."""

import io
import json
import math
from base64 import b64decode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock, Thread

from PIL import Image


@contextmanager
def serving(answer):
    """Yields a server with its `url` and its `requests`. `answer` turns a body into a status and a reply."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append({"path": self.path, "key": self.headers["Authorization"], "body": body})
            status, reply = answer(body)
            self.send_response(status)
            if status == 307:
                self.send_header("Location", reply)
            self.end_headers()
            self.wfile.write(reply.encode() if isinstance(reply, str) else json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}/v1", []
        Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def completion(chances):
    """OpenAI's reply, given the likeliest first tokens and their probabilities."""
    top = [{"token": token, "logprob": math.log(chance), "bytes": list(token.encode())} for token, chance in chances]
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": top[0]["token"]},
        "logprobs": {"content": [top[0] | {"top_logprobs": top}]},
        "finish_reason": "length",
    }
    return 200, {"object": "chat.completion", "choices": [choice]}


def picture(text):
    return Image.open(io.BytesIO(b64decode(text.removeprefix("data:image/png;base64,"))))


def pictures_in(body):
    return [picture(part["image_url"]["url"]) for part in body["messages"][0]["content"] if "image_url" in part]


def chat_model(reference):
    """Answers with a real model. `transformers serve` cannot: it ignores `logprobs`."""
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    processor, lock = AutoProcessor.from_pretrained(reference), Lock()
    network = AutoModelForImageTextToText.from_pretrained(reference, dtype=torch.float32).eval()

    def answer(body):
        parts = [part if part["type"] == "text" else {"type": "image"} for part in body["messages"][0]["content"]]
        with lock, torch.inference_mode():
            text = processor.apply_chat_template([{"role": "user", "content": parts}], add_generation_prompt=True)
            inputs = processor(text=text, images=pictures_in(body), do_image_splitting=False, return_tensors="pt")
            chances = network(**inputs).logits[0, -1].softmax(-1)
        likeliest = chances.argsort(descending=True)[: body["top_logprobs"]].tolist()
        return completion([(processor.decode([token]), float(chances[token])) for token in likeliest])

    return answer
