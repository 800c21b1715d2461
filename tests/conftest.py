import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import openai
import pytest
from support import eventually

BINARY = Path(os.environ.get("FUSEBOARD", "target/debug/fuseboard")).resolve()


@dataclass
class Board:
    client: openai.OpenAI
    calls: str
    admin: str
    log: Path


@pytest.fixture
def fuseboard(tmp_path):
    """Runs a command in an empty folder, and returns what it printed."""
    return lambda *arguments: subprocess.check_output([BINARY, *arguments], cwd=tmp_path, text=True)


@pytest.fixture
def start_board(tmp_path):
    """Starts the binary, and points the official SDK at it with the SDK's own retries left on."""
    processes = []

    def start(config):
        (tmp_path / "fuseboard.yaml").write_text(f"listen: 127.0.0.1:0\nadmin: 127.0.0.1:0\n{config}")
        log = tmp_path / "board.log"
        with log.open("w") as stderr:
            processes.append(subprocess.Popen([BINARY, "serve"], cwd=tmp_path, stderr=stderr))
        eventually(lambda: log.read_text().endswith("\n"))
        addresses = re.findall(r"http://[\d.:]+", log.read_text())
        assert len(addresses) == 2, log.read_text()
        return Board(openai.OpenAI(base_url=f"{addresses[0]}/v1", api_key="caller-key"), *addresses, log)

    yield start
    for process in processes:
        process.kill()
        process.wait()
