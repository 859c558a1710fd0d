import shutil
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.commands import run

ALERTS = Path(__file__).parents[2] / "deploy/shardwatch/alerts.yaml"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """No registry that `make test` installs from has promtool."""
    for item in items:
        if "promtool" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.e2e)


@pytest.fixture
def scrape(direct):
    async def text(replica):
        return await (await direct.session.get(f"{replica.metrics_url}/metrics")).text()

    return text


@pytest.fixture
def promtool():
    return shutil.which("promtool") or pytest.skip("promtool, from Prometheus, is not on PATH")


@pytest.fixture
def expect_alerts(promtool, tmp_path):
    async def check(scrapes, firing, *, growing=()):
        """Give promtool each replica's samples, as if they had lasted for half an hour."""
        series = []
        for number, text in enumerate(scrapes):
            for family in text_string_to_metric_families(text):
                for sample in family.samples:
                    labels = sample.labels | {"instance": str(number)}
                    pairs = ",".join(f'{key}="{value}"' for key, value in labels.items())
                    values = f"{sample.value:.17f}+{int(sample.name in growing)}x30"
                    series.append({"series": f"{sample.name}{{{pairs}}}", "values": values})
        question = {
            "expr": 'count by (alertname) (count by (alertname) (ALERTS{alertstate="firing"}))',
            "eval_time": "25m",
            "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing],
        }
        test = {"input_series": series, "interval": "1m", "promql_expr_test": [question]}
        (file := tmp_path / "alerts-test.yaml").write_text(
            yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [test]})
        )
        assert "SUCCESS" in (await run(promtool, "test", "rules", file)).ok

    return check
