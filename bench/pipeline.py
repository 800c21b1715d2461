"""Finished 1 KB events a second: intake and one stage that does nothing, on the embedded store."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median
from urllib.request import urlopen

from harness import arguments, cpu_seconds, free_ports, nginx, number, peak_mib, running, serve

CONNECTIONS = 64
EVENT = "x" * 1024


def fetch(url: str) -> bytes:
    with urlopen(url) as answer:
        return bytes(answer.read())


def sync_millis(folder: Path) -> float:
    """The disk decides much of the result, so its speed is reported beside it."""
    times = []
    with (folder / "probe").open("wb", buffering=0) as file:
        for _ in range(200):
            file.write(bytes(4096))
            start = time.perf_counter()
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - start)
    return median(times) * 1000


def one_run(binary: Path, folder: Path, stage: int, seconds: int) -> tuple[float, float, float]:
    """Events a second, CPU microseconds an event, and peak MiB, on a new store."""
    port, admin = free_ports(2)
    settings = {
        "upstreams": {"stage": {"url": f"http://127.0.0.1:{stage}"}},
        "agents": {"stage": {"upstreams": ["stage"]}},
        "pipelines": {"p": {"stages": ["stage"], "concurrency": CONNECTIONS}},
    }
    script = folder / "event.lua"
    script.write_text(f"wrk.method = 'POST'\nwrk.body = '{EVENT}'\n")
    wrk = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", str(script)]
    api = f"http://127.0.0.1:{admin}/api"
    with running(None, port, *serve(binary, folder, port, admin, settings)) as pid:
        start = time.monotonic()
        report = subprocess.check_output([*wrk, f"http://127.0.0.1:{port}/pipelines/p/events"], text=True)
        while (counts := json.loads(fetch(f"{api}/pipelines"))[0])["queued"] + counts["running"]:
            time.sleep(0.01)
        took, done = time.monotonic() - start, counts["done"]
        result = json.loads(fetch(f"{api}/events?limit=1"))["items"][0]["result"]
        refused = "Non-2xx" in report or "Socket errors" in report
        if refused or done < number(r"(\d+) requests in", report) or result != "ok":
            raise SystemExit(f"not every event was accepted and finished: {counts}\n{report}")
        return done / took, cpu_seconds(pid) / done * 1e6, peak_mib(pid)


def main() -> None:
    given = arguments("bench/pipeline", __doc__)
    [stage] = free_ports(1)
    # Not the system's temporary folder, which may be in memory.
    with tempfile.TemporaryDirectory(dir=given.binary.parent) as name:
        root = Path(name).resolve()
        with running(None, stage, *nginx(root, stage, "return 200 ok;")):
            folders = (Path(tempfile.mkdtemp(dir=root)) for _ in range(given.rounds))
            runs = [one_run(given.binary, folder, stage, given.seconds) for folder in folders]
        rates, cpu, memory = zip(*runs, strict=True)
        print(f"{median(rates):.0f} finished events a second ({min(rates):.0f} to {max(rates):.0f})")
        print(f"{median(cpu):.0f} us of CPU an event, {max(memory):.1f} MiB at the peak")
        print(f"one fdatasync takes {sync_millis(root):.2f} ms")


if __name__ == "__main__":
    main()
