"""The files in dashboards/, against a real Prometheus."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import psutil
import pytest

from views.harness import DASHBOARDS, ROOT, eventually, get, needs

pytestmark = needs("prometheus", "promtool")

GRAFANA = json.loads((DASHBOARDS / "grafana.json").read_text())
# What Grafana puts in for "All", and for its own variables.
VARIABLES = {"$host": ".*", "$job_id": ".*", "$__rate_interval": "1m", "$__range": "1m"}


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], capture_output=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_promtool_passes_the_scrape_config_and_rules():
    promtool("check", "config", DASHBOARDS / "prometheus.yml")


def test_alerts_fire_when_they_should_and_only_then():
    promtool("test", "rules", Path(__file__).with_name("alert_cases.yml"))


def start_prometheus(start, folder, target):
    """Runs the shipped config, faster and aimed at `target`. Returns a function that calls it."""
    config = (DASHBOARDS / "prometheus.yml").read_text()
    (folder / "config.yml").write_text(
        config.replace("127.0.0.1:9739", target).replace("15s", "1s")
    )
    shutil.copy(DASHBOARDS / "alerts.yml", folder)
    options = ["--config.file=config.yml", "--web.listen-address=127.0.0.1:0"]
    server = start("prometheus", *options, "--storage.tsdb.path=data", stderr=subprocess.DEVNULL)
    sockets = psutil.Process(server.pid).net_connections
    (port,) = eventually(lambda: [each.laddr.port for each in sockets() if not each.raddr])
    root = f"http://127.0.0.1:{port}"
    eventually(lambda: get(f"{root}/-/ready")[0] == 200)

    def call(path, **parameters):
        status, body = get(f"{root}/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, body
        return json.loads(body)["data"]

    return call


@pytest.mark.slow
def test_every_grafana_query_has_data_for_a_simulated_job(start, start_job, serve, tmp_path):
    url = serve(APEX_SIM_DEVICES="2").url
    ranks = [
        start_job(RANK=rank, LOCAL_RANK=rank, APEX_JOB="7", APEX_SIM_DEVICES="2") for rank in "01"
    ]
    call = start_prometheus(start, tmp_path, urlsplit(url).netloc)

    def query(expression):
        for variable, value in VARIABLES.items():
            expression = expression.replace(variable, value)
        # The fallback would hide a query that finds nothing.
        return call("query", query=expression.removesuffix(" or vector(0)"))["result"]

    for panel in GRAFANA["panels"]:
        for target in panel["targets"] if panel["type"] != "row" else []:
            print(panel["title"])
            found = eventually(lambda expression=target["expr"]: query(expression))
            legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            for series in found:
                assert series["value"][1] != "NaN" and legend <= series["metric"].keys()
    for variable in GRAFANA["templating"]["list"]:
        if variable["type"] == "query":
            metric, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            assert call(f"label/{label}/values", **{"match[]": metric})

    blocks = re.findall(r"(?:^    .*\n)+", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE)
    examples = [block for block in blocks if "apex_" in block]
    assert [bool(query(each)) for each in examples] == [True, True, False]  # The last is an alert.

    eventually(lambda: len(query("apex:step_work_seconds")) == 3 * len(ranks))
    assert {rule["health"] for rule in call("rules")["groups"][0]["rules"]} == {"ok"}
    assert {each["metric"]["job"] for each in query("apex_launches_total")} == {"apex"}
    promtool("check", "metrics", input=get(url)[1])

    for rank in ranks:
        rank.kill()
    eventually(lambda: not query('{__name__=~"apex_.*", pid!=""}'))
