"""Faults on the real binary, on loopback. `soak [MINUTES]` runs the soak instead."""

import argparse
import asyncio
import signal
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import fault_callers
import fault_descriptors
import fault_flood
import fault_kill
import fault_link
import fault_overload
import fault_soak
import fault_space
from fault_rig import STORES, Rig, rig_on
from fault_tally import Tally, report
from harness import Bench

Scenario = Callable[[Rig], Awaitable[None]]
BOTH, REDIS = STORES, ["redis"]
SCENARIOS: dict[str, tuple[Scenario, list[str]]] = {
    "kill-board": (fault_kill.the_board, BOTH),
    "kill-redis": (fault_kill.redis, REDIS),
    "full": (fault_space.runs_out, BOTH),
    "cut-link": (fault_link.cut, REDIS),
    "slow-link": (fault_link.slow, REDIS),
    "callers": (fault_callers.dawdle_and_vanish, BOTH),
    "connections": (fault_descriptors.taken_by_callers, BOTH),
    "descriptors": (fault_descriptors.taken_by_upstreams, BOTH),
    "rate-calls": (fault_overload.calls, BOTH),
    "rate-events": (fault_overload.events, BOTH),
    "flood-calls": (fault_flood.calls, BOTH),
    "flood-events": (fault_flood.events, BOTH),
}
MOST_SECONDS = 120


async def play(bench: Bench, name: str, scenario: Scenario, store: str, seconds: float) -> Tally:
    tally, began = Tally(name, store), time.monotonic()
    with bench.scope() as scope:
        try:
            async with rig_on(scope, tally) as rig, asyncio.timeout(seconds):
                await scenario(rig)
        except Exception as error:
            tally.failures.append(f"it ended early: {error!r}")
        verdict = "FAILED" if tally.failures else "passed"
        print(f"{name}, {store}: {verdict} in {time.monotonic() - began:.0f} s", file=sys.stderr)
        if tally.failures and (log := scope.folder / "board.log").exists():
            print(*log.read_text().splitlines()[-8:], sep="\n", file=sys.stderr)
    return tally


async def faults(bench: Bench, names: list[str], stores: list[str]) -> list[Tally]:
    runs = [(name, store) for name in names for store in SCENARIOS[name][1] if store in stores]
    return [await play(bench, name, SCENARIOS[name][0], store, MOST_SECONDS) for name, store in runs]


async def soak(bench: Bench, minutes: float, stores: list[str]) -> list[Tally]:
    seconds = minutes * 60
    scenario = partial(fault_soak.soak, seconds=seconds)
    return await asyncio.gather(*(play(bench, "soak", scenario, it, seconds + MOST_SECONDS) for it in stores))


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/faults", description=__doc__)
    parser.add_argument("binary", type=Path, help=argparse.SUPPRESS)
    parser.add_argument(
        "names", nargs="*", metavar="SCENARIO", help=f"{', '.join(SCENARIOS)}; by default, all"
    )
    parser.add_argument("--store", choices=STORES, help="by default, both")
    given = parser.parse_intermixed_args()
    stores, minutes = [given.store] if given.store else STORES, None
    match given.names:
        case ["soak"]:
            minutes = 20
        case ["soak", text] if text.isdecimal() and int(text) >= fault_soak.FEWEST_MINUTES:
            minutes = int(text)
        case ["soak", *_]:
            parser.error(f"the soak takes a whole number of minutes, {fault_soak.FEWEST_MINUTES} or more")
        case names if unknown := set(names) - set(SCENARIOS):
            parser.error(f"there is no scenario {unknown.pop()}")
    # So that servers and mounts are cleared away.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    # Not the system's temporary folder, which may be in memory.
    with tempfile.TemporaryDirectory(dir=given.binary.parent) as folder, ExitStack() as stack:
        bench = Bench(given.binary.resolve(), Path(folder).resolve(), stack)
        names = given.names or list(SCENARIOS)
        tallies = asyncio.run(soak(bench, minutes, stores) if minutes else faults(bench, names, stores))
    if not tallies:
        parser.error("none of those runs on that store")
    report(tallies)
    sys.exit(any(tally.failures for tally in tallies))


if __name__ == "__main__":
    main()
