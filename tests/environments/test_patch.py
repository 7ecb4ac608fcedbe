"""A patch, and reverting it, can be cut short at any step."""

from itertools import count

import pytest

from envgen.environments import patch as patches
from tests.support.patients import write
from tests.support.running import snapshot

SITE = "lib/python3.12/site-packages"
BEFORE = ["old/__init__.py", "old/__pycache__/__init__.cpython-312.pyc", "both/a.py", "both/b.py", "file", "stays/a.py"]
STAGED = ["new/deep/a.py", "both/a.py", "file/now_a_directory.py", "stays/added.py"]
OUTGOING = {f"{SITE}/{path}" for path in ("old/__init__.py", "both/a.py", "both/b.py")}


class Killed(BaseException):
    pass


@pytest.fixture
def killed_after(monkeypatch):
    """Run a function until it has made some renames, and return whether it was cut short."""
    rename = patches.rename

    def run(renames, function, *arguments):
        made = count()

        def limited(source, target):
            if next(made) == renames:
                raise Killed
            return rename(source, target)

        monkeypatch.setattr(patches, "rename", limited)
        try:
            function(*arguments)
        except Killed:
            return True
        return False

    return run


def prepared(directory):
    patch = patches.Patch(directory / "env", directory / "work")
    for path in BEFORE:
        write(patch.prefix / SITE / path, "before")
    for path in STAGED:
        write(patch.new / SITE / path, "staged")
    return patch


def test_it_leaves_no_trace_of_what_goes(tmp_path):
    patch = prepared(tmp_path)
    patches.apply_patch(patch, OUTGOING)
    assert sorted(patches.files_under(patch.prefix / SITE)) == sorted([*STAGED, "stays/a.py"])
    assert not (patch.prefix / SITE / "old").exists()


def test_every_file_returns_wherever_both_are_cut_short(tmp_path, killed_after):
    for applied in count():
        for reverted in count():
            patch = prepared(tmp_path / f"{applied}-{reverted}")
            before = snapshot(patch.prefix)
            was_cut_short = killed_after(applied, patches.apply_patch, patch, OUTGOING)
            was_cut_again = killed_after(reverted, patches.revert_patch, patch, tmp_path / "kept")
            assert not killed_after(None, patches.revert_patch, patch, tmp_path / "kept")
            assert snapshot(patch.prefix) == before, (applied, reverted)
            if not was_cut_again:
                break
        if not was_cut_short:
            break
    assert applied == 9
    assert not (tmp_path / "kept").exists()


def test_what_the_user_wrote_in_the_way_is_kept(tmp_path):
    patch = prepared(tmp_path)
    patches.apply_patch(patch, OUTGOING)
    write(patch.prefix / SITE / "both/b.py", "mine")
    write(patch.prefix / SITE / "new/notes.txt", "mine")
    assert patches.revert_patch(patch, tmp_path / "kept") == [f"{SITE}/both/b.py"]
    assert (tmp_path / "kept" / SITE / "both/b.py").read_text() == "mine"
    assert (patch.prefix / SITE / "both/b.py").read_text() == "before"
    assert (patch.prefix / SITE / "new/notes.txt").read_text() == "mine"
