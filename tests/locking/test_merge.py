"""Locks in review, and after a real git merge."""

import pytest

from tests.support.running import ADA, PASCAL, shell, snapshot
from tests.support.wheels import wheel


def git(command):
    return shell(f"git -c user.name=a -c user.email=a@example.org {command}")


@pytest.fixture
def merge(envgen, repo, pypi):
    """Commit a lock, change it on two branches, and merge them."""
    for name in ("alpha", "beta"):
        wheel(pypi.folder, name, "1.0")
    git("init -q -b main").said()
    envgen("lock", "-n", "env", *ADA, "--python", "3.12", "six").said()
    git("add -A && git -c user.name=a -c user.email=a@example.org commit -qm base").said()

    def run(ours, theirs, style="merge"):
        for branch, change in (("other", theirs), ("main", ours)):
            git(f"checkout -q -B {branch} main").said()
            change()
            git("add -A").said()
            git("commit -qm change").said()
        assert git(f"-c merge.conflictStyle={style} merge other").status == 1

    return run


def test_adding_a_package_touches_three_files(envgen, merge):
    envgen("lock", *ADA, "alpha").said()
    changed = sorted(line.rpartition("/")[2] for line in git("status --porcelain").out.splitlines())
    assert changed == ["envgen.toml", "plan.json", "requirements.txt"]
    marks = git("ls-files | git check-attr --stdin linguist-generated").out.splitlines()
    generated = sorted(line.split(":")[0].rpartition("/")[2] for line in marks if line.endswith(": set"))
    assert generated == ["plan.json", "requirements.txt", "verify.py"]


@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_both_sides_packages_versions_and_machines_stay(envgen, merge, project, pypi, style):
    def theirs():
        wheel(pypi.folder, "six", "2.0")
        envgen("lock", "--gpu", "A100", "--driver", "595.45", "alpha", "six>=2").said()

    merge(lambda: envgen("lock", *ADA, "beta", "six<3").said(), theirs, style)
    for name in ("alpha", "beta", "six"):
        wheel(pypi.folder, name, "2.5")
    envgen("check").failed(1)
    envgen("lock", *ADA).said("Merged")
    assert [project.versions(name) for name in ("alpha", "beta", "six")] == [["1.0"], ["1.0"], ["2.0"]]
    assert envgen("check", "--json").findings == {}
    assert not list(project.folder.rglob("*.edited*"))
    assert "RTX 4090" in next(project.folder.glob("*/plan.json")).read_text()


def test_machines_that_both_sides_added_stay(envgen, merge, project):
    def with_host(gpu, package):
        return lambda: (project.host("lab", gpu, "580.65"), envgen("lock", package).said())

    merge(with_host("A100", "alpha"), with_host("GTX 1080 Ti", "beta"))
    envgen("lock").said("lab-2.json")
    assert project.builds == ["linux 2.16-cu132", "linux 2.7-cu126"]
    assert project.versions("alpha") == project.versions("beta") == ["1.0", "1.0"]
    assert "error" not in envgen("check", "--json").findings.values()


def test_a_package_that_one_side_dropped_stays_out(envgen, merge, project):
    def drop():
        file = project.folder / "envgen.toml"
        file.write_text(file.read_text().replace(', "six"]', "]  # six was unused"))
        envgen("lock", *ADA).said()

    merge(lambda: envgen("lock", *ADA, "alpha").said(), drop)
    envgen("lock", *ADA).said()
    assert (project.versions("alpha"), project.versions("six")) == (["1.0"], [None])
    assert "# six was unused" in (project.folder / "envgen.toml").read_text()


def test_a_contradiction_is_named_and_changes_nothing(envgen, merge, project):
    merge(
        lambda: envgen("lock", *ADA, "--torch", "2.14").said(), lambda: envgen("lock", *PASCAL, "--torch", "2.7").said()
    )
    before = snapshot(project.folder)
    envgen("lock", *ADA).failed(2, "torch = '2.14'", "'2.7'")
    assert snapshot(project.folder) == before


def test_a_failed_solve_leaves_the_conflict_as_it_was(envgen, merge, project):
    merge(lambda: envgen("lock", *ADA, "alpha").said(), lambda: envgen("lock", *ADA, "beta").said())
    before = snapshot(project.folder)
    assert "Merged" not in envgen("lock", *ADA, "absent").failed(5).text
    assert snapshot(project.folder) == before
