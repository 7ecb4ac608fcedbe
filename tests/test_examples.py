"""The examples are what this envgen writes. To renew one, delete its build folder and lock or render it again."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.running import snapshot

EXAMPLES = Path(__file__).parents[1] / "examples" / "environments"


@pytest.mark.parametrize("plan", sorted(EXAMPLES.glob("*/*/plan.json")), ids=lambda plan: plan.parents[1].name)
def test_an_example_is_current(envgen, repo, plan):
    record, name = json.loads(plan.read_text()), plan.parents[1].name
    (repo / "host.json").write_text(json.dumps(record["hosts"][0]))
    (repo / "environments" / name).mkdir(parents=True)
    shutil.copy(EXAMPLES / name / "envgen.toml", repo / "environments" / name)
    assert envgen("render", "--host", "host.json").status == 0
    fresh, kept = snapshot(repo / "environments" / name / plan.parent.name), snapshot(plan.parent)
    for file in record["rendered"] if record["locked"] else kept:
        assert fresh[file] == kept[file], file
    if record["locked"]:
        assert envgen("lock", "--locked", "--dir", EXAMPLES, "-n", name, "--host", "host.json").status == 0
