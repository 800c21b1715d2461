"""The library's breaker beside two other crates'. crates/fuseboard-core/benches/peers.rs does the timing."""

import json
import subprocess
from statistics import median

from harness import Bench, ratio, table


def beside_peers(_: Bench) -> None:
    command = "cargo bench --quiet --locked --package fuseboard-core --bench peers"
    alone, shared = map(json.loads, subprocess.check_output(command.split()).splitlines())
    best = list(map(min, shared["recloser"], shared["failsafe"]))
    rows = [
        [name, f"{median(alone[name]):.1f}", ratio(alone[name], alone["recloser"])]
        + [f"{median(shared[name]):.1f}", ratio(shared[name], best)]
        for name in alone
    ]
    table(["", "ns, one thread", "Of recloser's", "ns, two threads", "Of the better peer's"], rows)
