import re
import subprocess
from pathlib import Path

import httpx
import yaml

from sidecar.metrics import catalog
from sidecar.review.calibrator import Calibrator
from tests.support.doubt import doubtful, sure
from tests.support.labelled import calibrated_answers, send
from tests.support.receiver import Receiver
from tests.support.services.prometheus import Alertmanager
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "deploy/prometheus"


def read(name):
    return yaml.safe_load((FOLDER / name).read_text())


RULES = [rule for group in read("rules.yml")["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}


def check(promtool, *arguments, stdin=None):
    done = subprocess.run(
        [promtool, *arguments], cwd=FOLDER, input=stdin, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_sample_configuration_and_its_rules_are_valid(promtool):
    check(promtool, "check", "config", "--lint-fatal", "prometheus.yml")


def test_the_rules_pass_their_unit_tests(promtool):
    check(promtool, "test", "rules", "rules.test.yml")


def test_every_alert_is_tested_firing_and_not_firing():
    checks = [each for test in read("rules.test.yml")["tests"] for each in test["alert_rule_test"]]
    tested = {(each["alertname"], bool(each["exp_alerts"])) for each in checks}
    assert tested == {(name, firing) for name in ALERTS for firing in (True, False)}


def test_every_alert_has_its_runbook_entry():
    entries = re.findall(r"^### (\w+)$", (ROOT / "docs/alerts.md").read_text(), re.MULTILINE)
    assert entries == list(ALERTS)
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/alerts.md#{name.lower()}"


def test_the_rules_use_only_metrics_and_label_values_that_exist():
    """The unit tests make up their own series, and so would not notice a renamed metric."""
    declared = {metric.name: metric for metric in catalog.ALL}
    expressions = " ".join(rule["expr"] for rule in RULES)
    for name, label, value in re.findall(r'(?<!:)\b(sidecar_\w+)(?:\{(\w+)="(\w+)")?', expressions):
        metric = declared[name]
        if label:
            assert value in {known[metric.fixed.index(label)] for known in metric.known}


def test_a_real_scrape_follows_the_conventions(serve, promtool):
    with Receiver() as hook:
        service = serve(roles=["api"], notify={"webhook_url": hook.url})
        with httpx.Client(base_url=service.url, timeout=60) as client:
            odd = doubtful("odd", service='a "b"\\\n', votes=["classify"] * 2, token_logprobs=[-1])
            send(client, [*calibrated_answers(100), (odd, False)])
            Calibrator(service.context).refit(("clinic", "small"), None)
            scraped = client.get("/metrics").text
    assert "sidecar_auroc{" in scraped
    check(promtool, "check", "metrics", stdin=scraped)


def test_a_burst_of_doubtful_answers_reaches_the_alert_receiver(
    serve, prometheus, start_for_test, cleanup, tmp_path
):
    """The shipped rules and routing, with shorter waits. The burst is the first traffic."""
    rules = tmp_path / "rules.yml"
    rules.write_text(re.sub(r"for: 5m", "for: 2s", (FOLDER / "rules.yml").read_text()))
    hook = cleanup.enter_context(Receiver())
    router = Alertmanager(hook.url)
    router.config = read("alertmanager.yml")
    router.config["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    router.config["receivers"][0]["webhook_configs"][0]["url"] = hook.url
    service = serve(roles=["api"])
    scraper = prometheus([service.url.removeprefix("http://")], [rules], start_for_test(router))
    eventually(lambda: scraper.value("up"))

    burst = [doubtful(f"d{n}") for n in range(30)] + [sure(f"s{n}") for n in range(10)]
    calm = [sure(f"c{n}", service="shop") for n in range(40)]
    httpx.post(f"{service.url}/v1/answers", json=burst + calm).raise_for_status()

    def received():
        alerts = [alert for body in hook.bodies for alert in body["alerts"]]
        return [each for each in alerts if each["labels"]["alertname"] == "SidecarFlaggedShareHigh"]

    [alert] = eventually(received, timeout=60)
    assert (alert["status"], alert["labels"]["service"]) == ("firing", "clinic")
    assert alert["annotations"]["summary"] == "75% of the answers of clinic are flagged."
