import re

import pytest
import typer.main
import yaml

from finer.cli.main import build
from tests.ops.queries import RULES, alerts
from tests.ops.rendering import OPS, ROOT, needs, output

CASES = OPS / "prometheus/alerts.test.yml"


@needs("promtool")
def test_promtool_passes_the_rules_and_their_cases():
    assert "SUCCESS" in output("promtool", "check", "rules", "--lint-fatal", RULES)
    assert "SUCCESS" in output("promtool", "test", "rules", CASES)


def test_each_alert_has_a_case_that_fires_and_one_that_does_not():
    checks = [
        check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]
    ]

    tried = {(check["alertname"], "exp_alerts" in check) for check in checks}

    assert tried == {(rule["alert"], fires) for rule in alerts() for fires in (True, False)}


def test_each_alert_has_a_runbook_entry_that_gives_its_severity():
    text = (ROOT / "docs/runbook.md").read_text()

    entries = re.findall(r"^### (Finer\w+)\n\n\*\*(\w+)\.\*\*", text, re.MULTILINE)

    assert entries == [(rule["alert"], rule["labels"]["severity"].title()) for rule in alerts()]
    for rule in alerts():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}"


@pytest.mark.parametrize("page", ["runbook", "deployment", "monitoring"])
def test_each_command_and_flag_on_a_page_exists(page):
    text = (ROOT / f"docs/{page}.md").read_text().replace("\\\n", "")

    lines = re.findall(r"(?:`|^|-- |; |learner )finer ([a-z][^`\n|<>]*)", text, re.MULTILINE)

    assert lines
    for words in map(str.split, lines):
        command = typer.main.get_command(build(words[0]))
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= flags, command.name
