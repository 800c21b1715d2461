"""The files in deploy/, against a real Prometheus that scrapes a running board."""

import contextlib
import json
import re
import subprocess
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import openai
import pytest
import yaml
from callers import OpenAiCaller
from stand_ins import Says, error
from support import eventually, free_port

DEPLOY = Path(__file__).parents[1] / "deploy"


def promtool(*arguments, given=None):
    run = subprocess.run(
        ["promtool", *arguments], input=given, cwd=DEPLOY / "prometheus", capture_output=True
    )
    assert run.returncode == 0, (run.stdout + run.stderr).decode()


@pytest.fixture
def prometheus(tmp_path):
    """Starts one with the shipped config, and returns a function that asks it."""
    processes = []

    def start(board):
        config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "250ms"}
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"][0]["targets"] = [board.admin.removeprefix("http://")]
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
        address = f"127.0.0.1:{free_port()}"
        flags = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={address}",
        ]
        processes.append(subprocess.Popen(["prometheus", *flags, "--log.level=error"], cwd=tmp_path))

        def ask(query):
            with (
                contextlib.suppress(OSError),
                urlopen(f"http://{address}/api/v1/query?{urlencode({'query': query})}") as answer,
            ):
                return [it for it in json.load(answer)["data"]["result"] if it["value"][1] != "NaN"]

        eventually(lambda: ask("up == 1"))
        return ask

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_the_rules_pass_their_unit_tests():
    promtool("check", "config", "prometheus.yml")
    promtool("test", "rules", "alerts.test.yml")


def test_compose_mounts_files_that_exist_and_a_config_that_is_valid(fuseboard):
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values()
    mounts = [it.split(":")[0] for service in services for it in service.get("volumes", [])]
    assert [it for it in mounts if it.startswith(".") and not (DEPLOY / it).exists()] == []
    assert all(port.startswith("127.0.0.1:") for service in services for port in service["ports"])
    fuseboard("check", "--config", DEPLOY / "fuseboard.yaml")


def test_every_panel_and_rule_reads_a_real_scrape(stand_in, board_over, prometheus):
    down, well, refusing = (
        stand_in("openai", error(500)),
        stand_in("gemini", Says("Hi")),
        stand_in("openai", error(400)),
    )
    down.settings["model"], well.settings["model"] = "gpt-4o", "gemini-2.5-flash"
    well.settings["price"] = {"input": 0, "output": 10_000}
    agent = {
        "upstreams": ["m0", "m1"],
        "budget": {"usd": 0.3},
        "max_tokens": 5,
        "fallback": {"static": {"text": "Later"}},
    }
    copies = {"kafka": {"brokers": f"127.0.0.1:{free_port()}", "topic": "t"}}
    pipelines = {"p": {"stages": ["m2"], "dead_letters": copies}}
    board = board_over(down, well, refusing, agent=agent, more=f"pipelines: {json.dumps(pipelines)}")
    ask = prometheus(board)
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    assert len(queries) > 15

    def empty_after_traffic():
        for model in ["chat", "m1", "m2"]:
            with contextlib.suppress(openai.APIError):
                OpenAiCaller(board).ask(model)
        board.post("/pipelines/p/events", "text")
        return [query for query in queries if not ask(re.sub(r"\$__\w+", "1m", query))]

    eventually(lambda: not empty_after_traffic())
    firing = {"FuseboardBreakerOpen", "FuseboardDeadLetters", "FuseboardBudgetExceeded"}
    eventually(lambda: {it["metric"]["alertname"] for it in ask("ALERTS")} == firing)
    for name in set(re.findall(r"fuseboard_\w+", (DEPLOY / "prometheus/alerts.yml").read_text())):
        assert ask(name), name
    with urlopen(f"{board.admin}/metrics") as page:
        promtool("check", "metrics", given=page.read())
