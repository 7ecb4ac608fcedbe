"""The matrix against PyPI's real wheels."""

import re
import shutil

from envgen.matrix import loading
from envgen.matrix.rows import COLUMNS
from envgen.system.paths import shipped
from tests.real.test_real_pip import pytestmark  # noqa: F401
from tests.support.running import ADA

TAKEN_OUT = ("2.15.0", "2.16.0")


def of_pypi(matrix):
    return {
        table: [
            row for row in matrix.rows(table) if row.get("torch") in TAKEN_OUT and row.get("source") in (None, "pypi")
        ]
        for table in COLUMNS
    }


def test_two_releases_are_restored_exactly(envgen, tmp_path, monkeypatch):
    whole = loading.shipped_matrix()
    folder = shutil.copytree(shipped("matrices"), tmp_path / "matrices")
    for path in folder.iterdir():
        path.write_text(re.sub(r"(?m)^2\.1[56]\.0,.*\n", "", path.read_text()))
    cut = loading.read_matrix(folder)
    monkeypatch.setattr(loading, "shipped_matrix", lambda: cut)
    loading._with_overlay.cache_clear()
    assert envgen("plan", *ADA, "--json").target["torch"] == "2.14.1"

    found = envgen("matrix", "update", "--torch", "<2.17", "--json").json
    assert found["fetched_bytes"] < 100e6 and found["unread"] == []
    assert of_pypi(loading.load_matrix()) == of_pypi(whole)
    assert envgen("plan", *ADA, "--json").build == "2.16.0+cu132"


def test_an_audit_of_old_and_new_releases(envgen):
    ran = envgen("matrix", "audit", "--torch", ">=1.13,<2.1", "--json")
    assert (ran.status, ran.json["differences"]) == (0, []) and ran.json["compared"] > 20
