"""The official SDK, through the binary, to stand-ins for a provider."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest

HELLO = [{"role": "user", "content": "Grüß dich"}]
ENVELOPE = {"id": "1", "created": 1, "model": "real"}


def frame(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return f"data: {json.dumps({**ENVELOPE, 'object': 'chat.completion.chunk', 'choices': [choice]})}\n\n"


def completion(text, finish="stop"):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
    return 200, "application/json", [json.dumps({**ENVELOPE, "choices": [choice]})]


def error(status, code):
    return status, "application/json", [json.dumps({"error": {"message": "theirs", "code": code}})]


def stream(*frames):
    return 200, "text/event-stream", frames


ROLE, TEXT, STOP = frame({"role": "assistant"}), frame({"content": "é"}), frame({}, "stop")
WHOLE = stream(ROLE, TEXT, TEXT, STOP, "data: [DONE]\n\n")


class Provider(BaseHTTPRequestHandler):
    """Speaks HTTP/1.0, so a body's end is a clean close, wherever it falls."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append((self.path, self.headers["authorization"], body))
        status, content_type, parts = self.server.answer
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.end_headers()
        for part in parts:
            if isinstance(part, threading.Event):
                part.wait(30)
            else:
                self.wfile.write(part.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def chat(start_board):
    """An agent `chat` over one provider for each answer. Returns the client and each one's requests."""
    servers = []

    def start(*answers, agent=""):
        upstreams = {}
        for index, answer in enumerate(answers):
            server = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
            server.answer, server.requests = answer, []
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            servers.append(server)
            url = f"http://127.0.0.1:{server.server_port}/v1"
            upstreams[f"m{index}"] = {"api": "openai", "url": url, "model": "real", "api_key": "provider-key"}
        board = start_board(f"""
keys: {{tests: caller-key}}
defaults: {{retry: {{attempts: 2, delay: 1ms}}, breaker: {{consecutive_failures: 2}}}}
upstreams: {json.dumps(upstreams)}
agents: {{chat: {{upstreams: {json.dumps(list(upstreams))}, {agent}}}}}
""")
        return board.client, *(server.requests for server in servers)

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def ask(client, **extra):
    return client.chat.completions.create(model="chat", messages=HELLO, **extra)


def text_of(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def test_only_the_model_and_the_key_change(chat):
    client, requests = chat(completion("Servus"))
    assert ask(client, extra_body={"top_k": 3}).choices[0].message.content == "Servus"
    sent = {"model": "real", "messages": HELLO, "top_k": 3}
    assert requests == [("/v1/chat/completions", "Bearer provider-key", sent)]


def test_agents_are_listed_as_models(chat):
    client, _ = chat(completion(""))
    assert [model.id for model in client.models.list()] == [client.models.retrieve("chat").id] == ["chat"]


@pytest.mark.parametrize(
    ("first", "attempts"),
    [
        (error(500, None), 2),
        (error(429, "rate_limit_exceeded"), 2),
        (error(429, "insufficient_quota"), 1),
        (error(401, "invalid_api_key"), 1),
        (error(404, "model_not_found"), 1),
        (error(400, "context_length_exceeded"), 1),
        (error(200, "server_error"), 2),
        ((200, "text/html", ["<h1>Welcome</h1>"]), 2),
    ],
)
def test_the_second_model_answers_for_the_first(chat, first, attempts):
    client, failed, _ = chat(first, completion("second"))
    answer = client.chat.completions.with_raw_response.create(model="chat", messages=HELLO)
    assert answer.parse().choices[0].message.content == "second"
    assert (len(failed), answer.headers["fuseboard-attempts"]) == (attempts, str(attempts + 1))


def test_the_sdk_does_not_multiply_attempts(chat):
    client, requests = chat(error(503, "busy"))
    assert client.max_retries > 0
    for code, total in [("busy", 2), ("busy", 3), ("circuit_open", 3)]:
        with pytest.raises(openai.InternalServerError) as raised:
            ask(client)
        assert (raised.value.code, len(requests)) == (code, total)
        assert raised.value.request.headers["x-stainless-retry-count"] == "0"


def test_a_safety_block_goes_nowhere_else(chat):
    client, _, second = chat(completion(None, "content_filter"), completion("second"))
    assert (ask(client).choices[0].finish_reason, second) == ("content_filter", [])


def test_the_boards_own_errors_raise_as_openais_would(chat):
    client, requests = chat(completion(""))
    with pytest.raises(openai.AuthenticationError):
        ask(client.with_options(api_key="wrong"))
    with pytest.raises(openai.NotFoundError, match="did you mean"):
        client.chat.completions.create(model="chta", messages=HELLO)
    with pytest.raises(openai.BadRequestError, match="`messages` must be an array"):
        ask(client, extra_body={"messages": 1})
    with pytest.raises(openai.APIStatusError, match="larger than max_body"):
        ask(client, user="x" * 40_000_000)
    assert requests == []


def test_a_stream_arrives_before_it_ends(chat):
    seen = threading.Event()
    client, _ = chat(stream(TEXT, seen, frame({"content": "!"}), STOP))
    chunks = ask(client, stream=True, timeout=10)
    assert text_of([next(chunks)]) == "é"
    seen.set()
    assert text_of(chunks) == "!"


@pytest.mark.parametrize(("first", "mode"), [(stream(ROLE), "live"), (stream(ROLE, TEXT), "whole")])
def test_a_cut_that_the_caller_has_not_seen_fails_over(chat, first, mode):
    client, _, _ = chat(first, WHOLE, agent=f"stream: {mode}")
    assert text_of(ask(client, stream=True)) == "éé"


@pytest.mark.parametrize("ending", ["", 'data: {"choi', "data: junk\n\n", 'data: {"error": "gone"}\n\n'])
def test_a_cut_after_content_makes_the_sdk_raise(chat, ending):
    seen = threading.Event()
    client, _, second = chat(stream(TEXT, seen, ending), WHOLE)
    chunks = ask(client, stream=True)
    next(chunks)
    seen.set()
    with pytest.raises(openai.APIError) as raised:
        next(chunks)
    assert (raised.value.code, second) == ("unreachable", [])


def test_a_static_text_reads_as_an_answer_streamed_or_not(chat):
    client, _ = chat(error(500, None), agent='fallback: {static: {text: "Später,\\n\\nbitte"}}')
    assert ask(client).choices[0].message.content == "Später,\n\nbitte"
    with client.chat.completions.stream(model="chat", messages=HELLO) as events:
        assert events.get_final_completion().choices[0].message.content == "Später,\n\nbitte"
