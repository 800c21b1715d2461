"""What the benchmarks share: starting servers on loopback, and reading what a process used."""

import argparse
import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path


def arguments(name: str, description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=name, description=description)
    parser.add_argument("binary", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=5, help="of each run")
    return parser.parse_args()


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return number(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()) / 1024


def written_bytes(pid: int) -> int:
    return number(r"\nwrite_bytes: (\d+)", Path(f"/proc/{pid}/io").read_text())


def number(pattern: str, text: str) -> int:
    if not (found := re.search(pattern, text)):
        raise SystemExit(f"no match for {pattern} in:\n{text}")
    return int(found[1])


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [spare.getsockname()[1] for spare in sockets]


@contextmanager
def running(core: int | None, port: int, *command: str | Path) -> Iterator[int]:
    pinned = [] if core is None else ["taskset", "-c", str(core)]
    with subprocess.Popen([*pinned, *command]) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield process.pid
        finally:
            process.terminate()


def nginx(folder: Path, port: int, location: str, upstream: str = "") -> list[str | Path]:
    temporary = "".join(
        f"{kind}_temp_path {folder};" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    )
    config = folder / f"{port}.conf"
    config.write_text(f"""
        daemon off; master_process off; pid {folder}/{port}.pid; error_log stderr; events {{}}
        http {{
            access_log off; keepalive_requests 100000000; {temporary} {upstream}
            server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }}
        }}""")
    return ["nginx", "-e", "stderr", "-c", config]


def serve(
    binary: Path, folder: Path, port: int, admin: int, settings: Mapping[str, object]
) -> list[str | Path]:
    config = folder / "fuseboard.yaml"
    config.write_text(json.dumps({"listen": f"127.0.0.1:{port}", "admin": f"127.0.0.1:{admin}", **settings}))
    return ["env", "FUSEBOARD_LOG=warn", binary, "serve", "--config", config]
