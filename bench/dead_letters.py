"""The console's dead-letter pages with many dead letters, as a ratio to the same pages with a thousand."""

import json
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from urllib.parse import urlencode
from urllib.request import urlopen

from harness import arguments, free_ports, nginx, running, serve

SIZES = [1_000, 100_000]
GROUP = urlencode({"pipeline": "p", "stage": "s", "reason": "rejected", "error": "s: status 422: no"})
PAGES = {
    "Board": "",
    "Dead letters": "dead-letters",
    "One group": f"dead-letters/group?{GROUP}",
    "Confirming a replay": f"dead-letters/replay?{GROUP}",
}


def fetch(url: str) -> bytes:
    with urlopen(url) as answer:
        return bytes(answer.read())


def millis(url: str) -> float:
    start = time.perf_counter()
    fetch(url)
    return (time.perf_counter() - start) * 1000


def fill(folder: Path, port: int, admin: int, size: int) -> int:
    """Sends 1 KB events until at least this many are dead, and returns how many are."""
    script = folder / "event.lua"
    stop = f"n = 0\nfunction response() n = n + 1; if n == {size} then os.exit() end end"
    script.write_text(f"wrk.method = 'POST'\nwrk.body = '{'x' * 1024}'\n{stop}")
    url = f"http://127.0.0.1:{port}/pipelines/p/events"
    subprocess.check_output(["wrk", "-t1", "-c64", "-d10m", "-s", str(script), url])
    while True:
        time.sleep(0.5)
        counts = json.loads(fetch(f"http://127.0.0.1:{admin}/api/pipelines"))[0]
        if not counts["queued"] + counts["running"]:
            return int(counts["dead"])


def measure(binary: Path, folder: Path, store: str, stage: int, rounds: int) -> None:
    port, admin = free_ports(2)
    settings = {
        "store": store,
        "upstreams": {"s": {"url": f"http://127.0.0.1:{stage}"}},
        "agents": {"s": {"upstreams": ["s"]}},
        "pipelines": {"p": {"stages": ["s"]}},
    }
    console, dead, times = f"http://127.0.0.1:{admin}/console/", 0, []
    with running(None, port, *serve(binary, folder, port, admin, settings)):
        for size in SIZES:
            dead = fill(folder, port, admin, size - dead)
            if f"{dead:,} dead letters".encode() not in fetch(console + PAGES["One group"]):
                raise SystemExit(f"the page does not count {dead} dead letters")
            times.append([median(millis(console + it) for _ in range(rounds)) for it in PAGES.values()])
    for name, few, many in zip(PAGES, *times, strict=True):
        print(f"  {name:20} {few:7.1f} ms {many:7.1f} ms {many / few:5.0f}x")


def main() -> None:
    given = arguments("bench/dead-letters", __doc__)
    stage, redis = free_ports(2)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=given.binary.parent))).resolve()
        stack.enter_context(running(None, stage, *nginx(folder, stage, "return 422 no;")))
        flags = f"--bind 127.0.0.1 --port {redis} --logfile log --appendonly yes --appendfsync always"
        stack.enter_context(running(None, redis, "redis-server", *flags.split(), "--dir", folder))
        for name, store in [("A folder", "data"), ("Redis", f"redis://127.0.0.1:{redis}")]:
            print(f"{name}, with {SIZES[0]:,} and {SIZES[1]:,}:")
            measure(given.binary, folder, store, stage, given.rounds)


if __name__ == "__main__":
    main()
