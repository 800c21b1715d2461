"""The example's services, on loopback.

python services.py enricher PORT   adds tags and a word count to a post
python services.py model PORT      stands in for a model: it speaks OpenAI's API, but only looks for patterns
python services.py broker          librdkafka's mock of a Kafka cluster; prints its address
"""

import json
import re
import sys
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from confluent_kafka import Producer

EMAIL_OR_PHONE = re.compile(r"\w@\w|\d{3}[ -]\d{3,4}")


def enrich(post: Any) -> dict[str, Any]:
    text = post["text"]
    return {"text": text, "tags": re.findall(r"#(\w+)", text), "words": len(text.split())}


def complete(request: Any) -> dict[str, Any]:
    text = str(request["messages"][-1]["content"])
    message = {"role": "assistant", "content": json.dumps({"sensitive": bool(EMAIL_OR_PHONE.search(text))})}
    return {
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": len(text.split()), "completion_tokens": 6},
    }


def serve(work: Callable[[Any], dict[str, Any]], port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            try:
                status, answer = 200, work(json.loads(body))
            except (ValueError, LookupError, TypeError) as error:
                # A 422 blames the payload, so the board tries it only once.
                status, answer = 422, {"error": f"not a post: {error!r}"}
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


def broker() -> None:
    cluster = Producer({"test.mock.num.brokers": 1})
    for topic in ["posts", "checked-posts", "dead-posts"]:
        [address] = cluster.list_topics(topic).brokers.values()
    print(f"{address.host}:{address.port}", flush=True)
    while True:
        cluster.poll(1)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["enricher", port]:
            serve(enrich, int(port))
        case ["model", port]:
            serve(complete, int(port))
        case ["broker"]:
            broker()
        case _:
            sys.exit(__doc__)
