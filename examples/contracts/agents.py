"""Three small agents. None retries, queues or stores anything: that is the board's job.

usage: agents.py parser|extractor|summariser PORT
"""

import io
import json
import re
import sys
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pypdf import PdfReader
from pypdf.errors import PdfReadError


class BadPayloadError(Exception):
    """Answered with 422, which makes a dead letter at once and is not held against the agent."""


def parser(body: bytes) -> dict[str, object]:
    try:
        pages = [page.extract_text() for page in PdfReader(io.BytesIO(body), strict=True).pages]
    except PdfReadError as error:
        raise BadPayloadError(f"not a readable PDF: {error}") from error
    return {"pages": len(pages), "text": " ".join(" ".join(pages).split())}


def extractor(body: bytes) -> dict[str, object]:
    text = json.loads(body)["text"]
    if not (parties := re.search(r"between (.+?) and (.+?),", text)):
        raise BadPayloadError("this is not a contract: it names no parties")
    return {
        "parties": parties.groups(),
        "dates": re.findall(r"\d{4}-\d\d-\d\d", text),
        "amounts": re.findall(r"[A-Z]{3} [\d,]*\d", text),
    }


def summariser(body: bytes) -> dict[str, object]:
    answers = json.loads(body)
    found, pages = answers["extractor"], answers["parser"]["pages"]
    parties, terms = " and ".join(found["parties"]), ", ".join(found["amounts"] + found["dates"])
    return {"summary": f"{parties}, {pages} pages: {terms}"}


def serve(agent: Callable[[bytes], dict[str, object]], port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                status, answer = 200, agent(self.rfile.read(int(self.headers["content-length"])))
            except BadPayloadError as error:
                status, answer = 422, {"error": str(error)}
            encoded = json.dumps(answer, ensure_ascii=False).encode()
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(encoded)))
            self.end_headers()
            self.wfile.write(encoded)

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    agents = {agent.__name__: agent for agent in [parser, extractor, summariser]}
    if len(sys.argv) != 3 or sys.argv[1] not in agents:
        sys.exit(__doc__)
    serve(agents[sys.argv[1]], int(sys.argv[2]))
