"""CPU per chat call: Fuseboard beside nginx as a plain proxy, in interleaved runs on loopback."""

import json
import os
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from urllib.request import Request, urlopen

from harness import arguments, cpu_seconds, free_ports, nginx, number, peak_mib, running, serve, written_bytes

CONNECTIONS = 64
# 240 tokens in and 90 out, at the listed price of gpt-4o.
DOLLARS_A_CALL = 0.0015
HEADERS = {"content-type": "application/json", "authorization": "Bearer caller-key"}
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Summarise this. " * 57}]
REQUEST = json.dumps({"model": "chat", "messages": MESSAGES})
CHOICE = {"index": 0, "message": {"role": "assistant", "content": "In short. " * 30}, "finish_reason": "stop"}
USAGE = {"prompt_tokens": 240, "completion_tokens": 90, "total_tokens": 330}
ANSWER = json.dumps({"id": "1", "object": "chat.completion", "choices": [CHOICE], "usage": USAGE})


@dataclass
class Proxy:
    name: str
    pid: int
    url: str
    calls: int = 0
    rates: list[float] = field(default_factory=list)
    cpu_micros: list[float] = field(default_factory=list)


def fuseboard(binary: Path, folder: Path, port: int, admin: int, upstream: int) -> list[str | Path]:
    model = {"api": "openai", "url": f"http://127.0.0.1:{upstream}/v1", "model": "gpt-4o", "api_key": "key"}
    settings = {
        "keys": {"bench": "caller-key"},
        "upstreams": {"model": model},
        "agents": {"chat": {"upstreams": ["model"], "budget": {"usd": 100_000}}},
    }
    return serve(binary, folder, port, admin, settings)


def load(proxy: Proxy, core: int, script: Path, seconds: int) -> None:
    with urlopen(Request(proxy.url, REQUEST.encode(), HEADERS)) as answer:
        if answer.read().decode() != ANSWER:
            raise SystemExit(f"{proxy.name} changed the answer")
    wrk = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", str(script), proxy.url]
    before = cpu_seconds(proxy.pid)
    report = subprocess.check_output(["taskset", "-c", str(core), *wrk], text=True)
    cpu = cpu_seconds(proxy.pid) - before
    if "Non-2xx" in report or "Socket errors" in report:
        raise SystemExit(f"calls to {proxy.name} failed:\n{report}")
    calls = number(r"(\d+) requests in", report)
    proxy.calls += calls
    proxy.rates.append(calls / seconds)
    proxy.cpu_micros.append(cpu / calls * 1e6)


def print_table(proxies: list[Proxy]) -> None:
    """The first run of each warms it up, and is left out."""
    print(f"{len(REQUEST)}-byte request, {len(ANSWER)}-byte answer, {CONNECTIONS} connections\n")
    print(f"{'':10} {'calls/s':>8} {'CPU us/call':>12} {'peak MiB':>9}  CPU against nginx (range)")
    for proxy in proxies:
        cpu, rate = proxy.cpu_micros[1:], median(proxy.rates[1:])
        ratios = [ours / peers for ours, peers in zip(cpu, proxies[0].cpu_micros[1:], strict=True)]
        against = f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{proxy.name:10} {rate:8.0f} {median(cpu):12.1f} {peak_mib(proxy.pid):9.1f}  {against}")


def main() -> None:
    given = arguments("bench/proxy", __doc__)
    if len(cores := sorted(os.sched_getaffinity(0))) < 2:
        raise SystemExit("this needs two cores: one for the proxy, one for the load and the upstream")
    proxy_core, load_core = cores[0], cores[-1]
    upstream, peer, board, admin = free_ports(4)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        script = folder / "chat.lua"
        headers = "".join(f"wrk.headers[{name!r}] = {value!r}\n" for name, value in HEADERS.items())
        script.write_text(f"wrk.method = 'POST'\nwrk.body = [==[{REQUEST}]==]\n{headers}")
        answering = nginx(folder, upstream, f"default_type application/json; return 200 '{ANSWER}';")
        stack.enter_context(running(load_core, upstream, *answering))

        pool = (
            f"upstream model {{ server 127.0.0.1:{upstream}; keepalive 128; keepalive_requests 100000000; }}"
        )
        passing = "proxy_pass http://model; proxy_http_version 1.1; proxy_set_header Connection '';"
        proxies = []
        for name, port, command in [
            ("nginx", peer, nginx(folder, peer, passing, pool)),
            ("Fuseboard", board, fuseboard(given.binary, folder, board, admin, upstream)),
        ]:
            pid = stack.enter_context(running(proxy_core, port, *command))
            proxies.append(Proxy(name, pid, f"http://127.0.0.1:{port}/v1/chat/completions"))

        for seconds in [1] + [given.seconds] * given.rounds:
            for proxy in proxies:
                load(proxy, load_core, script, seconds)
        with urlopen(f"http://127.0.0.1:{admin}/metrics") as metrics:
            judged = number(r'attempts_total\{.*verdict="success"\} (\d+)', metrics.read().decode())
        if judged < proxies[1].calls:
            raise SystemExit(f"only {judged} of {proxies[1].calls} calls were judged a success")
        with urlopen(f"http://127.0.0.1:{admin}/api/budgets") as budgets:
            spent = json.load(budgets)[0]["spent_usd"]
        if abs(spent / DOLLARS_A_CALL / judged - 1) > 0.01:
            raise SystemExit(f"{judged} calls were billed ${spent}")
        print_table(proxies)
        print(f"\nFuseboard wrote {written_bytes(proxies[1].pid) / judged:.1f} bytes to disk for each call.")


if __name__ == "__main__":
    main()
