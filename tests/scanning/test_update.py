"""Learning a made-up release from a loopback index, with no change of code."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from envgen.binaries import read_architectures
from envgen.matrix.overlay import overlay_file
from envgen.system.paths import shipped
from tests.backends.conda.conftest import channels  # noqa: F401
from tests.support import channels as conda
from tests.support.running import OWN_PYTHON, PASCAL, snapshot
from tests.support.wheels import LINUX, TORCHVISION, WINDOWS, torch_files, wheel

OWN = "cp{}{}".format(*sys.version_info)
FUTURE = "Future GPU|13.0|65536"
NEW = {"cu129": "sm_60 sm_75 sm_90", "cu140": "sm_90 sm_120 sm_130 compute_130"}


def publish(folder, release, variant, kernels, vision="0.40.0", platform=LINUX, tagged=True, pythons=(OWN, "cp317")):
    tag = f"+{variant}" if tagged else ""
    files = {**torch_files(release, variant), "torch/lib/libtorch_python.so": f"\0sm_100+\0{kernels}\0" * bool(kernels)}
    for python in pythons:
        wheel(folder, "torch", release + tag, ["filelock"], platform, files, f"{python}-{python}")
        own = {"torchvision/__init__.py": TORCHVISION, "torchvision/version.py": f"__version__ = '{vision}+{variant}'"}
        if vision:
            wheel(folder, "torchvision", vision + tag, [f"torch=={release}"], platform, own, f"{python}-{python}")


@pytest.fixture
def future(pytorch):
    for variant, kernels in NEW.items():
        publish(pytorch.folder / variant, "3.0.0", variant, kernels)
    publish(pytorch.folder / "cu140", "3.0.0", "cu140", "", platform=WINDOWS)
    # Its front page, which alone tells of the new variant.
    pytorch.front_page = "".join(f'<a href="{variant}/">{variant}</a>' for variant in NEW)
    return pytorch


def test_a_new_release_is_planned_rightly_for_an_old_card_and_a_new_one(envgen, gpu, future):
    gpu(FUTURE, driver="700.10.01", cuda="14000")
    envgen("plan").failed(3, "newer than envgen's matrix", "envgen matrix update")
    envgen("plan", "--torch", "3.0", *PASCAL).failed(3, "envgen matrix update")
    assert "torch 3.0.0 is out" not in envgen("plan", *PASCAL).text

    found = envgen("matrix", "update", "--json").json
    assert len(found["builds"]) == 3 and found["unread"] == []
    assert envgen("plan", "--json").build == "3.0.0+cu140"
    target = envgen("plan", *PASCAL, "--python", "3.17", "--json").target
    assert target["packages"] == ["torch==3.0.0+cu129", "torchvision==0.40.0+cu129"]
    # A driver that is too old for the new CUDA, one that is newer than the matrix, and Windows by its Linux twin.
    assert envgen("plan", "--gpu", "H100", "--driver", "595.45", "--json").build == "3.0.0+cu129"
    for platform in ("linux-x86_64", "windows-x86_64"):
        ran = envgen("plan", "--gpu", "13.0", "--driver", "700.10", "--platform", platform, "--json")
        assert ran.build == "3.0.0+cu140" and "Which drivers run CUDA 14.0 is not known" in ran.err
    rows = json.loads(overlay_file().read_text())["tables"]["builds"]
    assert [row["confidence"] for row in rows] == ["measured", "measured", "inferred"]

    future.sent.clear()
    assert envgen("matrix", "update", "--json").json["builds"] == [] and not future.sent
    state = envgen("matrix", "show", "--json").json
    assert (state["newest"], state["age_days"], len(state["learnt"])) == ("3.0.0", 0, 3)


def test_a_lock_needs_no_overlay(envgen, gpu, future, repo):
    gpu(FUTURE, driver="700.10.01", cuda="14000")
    envgen("matrix", "update").said()
    envgen("lock", "-n", "x", "--torch", "3.0.0+cu140", *OWN_PYTHON).said()
    before = snapshot(repo / "environments")
    overlay_file().unlink()
    assert envgen("create", "--locked", "--json").build == "3.0.0+cu140"
    assert envgen("check", "--json").findings == {}
    for command in (["lock"], ["update"], ["export", "commands"], ["doctor"]):
        envgen(*command).said()
    assert snapshot(repo / "environments") == before
    assert envgen("add", "six", "--json").build == "3.0.0+cu140"


def test_pypis_rows_and_a_companion_that_comes_later(envgen, pypi):
    publish(pypi.folder, "3.0.0", "cu132", "sm_80", vision=None, tagged=False)
    pypi.uploaded = {each.name: "2027-03-01T10:00:00Z" for each in pypi.folder.glob("torch-3*")}
    flags = ("plan", "--gpu", "A100", "--driver", "595.45", *OWN_PYTHON, "--json")
    envgen("matrix", "update").said("3.0.0+cu132 for linux-x86_64 (pypi)")
    assert envgen(*flags).build != "3.0.0+cu132" == envgen(*flags, "--bare").build
    # The newest accepts this torch, and is for another CUDA.
    for version, variant in (("0.41.0", "cu140"), ("0.40.0", "cu130")):
        files = {"torchvision/version.py": f"__version__ = '{version}+{variant}'"}
        wheel(pypi.folder, "torchvision", version, ["torch>=2.14"], LINUX, files)
    envgen("matrix", "update").said()
    assert envgen(*flags).target["packages"] == ["torch==3.0.0", "torchvision==0.40.0"]
    assert envgen(*flags, "--as-of", "2027-02-01").build != "3.0.0+cu132"


def test_export_and_import(envgen, future, repo, monkeypatch, tmp_path):
    envgen("matrix", "export", "m.json").failed(2, "matrix update")
    future.password = "secret"
    monkeypatch.setenv("ENVGEN_NO_PYTORCH_INDEX", "1")
    envgen("matrix", "update", "--mirror", future.url.replace("//", "//user:secret@")).said()
    (repo / "notes").write_text("mine")
    envgen("matrix", "export", "notes").failed(2, "not an earlier export")
    envgen("matrix", "export", "m.json").said()
    text = (repo / "m.json").read_text()
    assert "secret" not in text and (repo / "notes").read_text() == "mine"

    monkeypatch.setenv("ENVGEN_DATA_DIR", str(tmp_path / "offline"))
    (repo / "m.json").write_text(text.replace('"0.40.0"', '"0.40.0 --index-url x"'))
    envgen("matrix", "import", "m.json").failed(2, "has the version")
    assert envgen("plan", *PASCAL, "--json").build != "3.0.0+cu129"
    (repo / "m.json").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    envgen("matrix", "import", "m.json").said("up to 3.0.0")
    assert envgen("plan", *PASCAL, "--json").build == "3.0.0+cu129"


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda text: "",
        lambda text: text.replace('"format": 1', '"format": 2'),
        lambda text: text.replace('"6.0 7.5 9.0"', '""'),
        lambda text: text.replace('"python_min"', '"other"'),
        lambda text: text.replace('"updated": "2', '"updated": "x'),
    ],
)
def test_a_damaged_overlay_is_reported_and_ignored(envgen, future, damage):
    envgen("matrix", "update").said()
    overlay_file().write_text(damage(overlay_file().read_text()))
    ran = envgen("plan", *PASCAL, "--json")
    assert ran.build == "2.14.1+cu126" and "It is ignored" in ran.err
    envgen("matrix", "update").said()
    assert envgen("plan", *PASCAL, "--json").build == "3.0.0+cu129"


def test_sources_that_fail(envgen, future, pypi):
    future.ranges = False
    ran = envgen("matrix", "update", "--json")
    assert ran.json["builds"] == [] and "range requests" in ran.err and not overlay_file().exists()
    future.ranges = True
    envgen("matrix", "update").said()
    future.status = pypi.status = 401
    before = overlay_file().read_bytes()
    envgen("matrix", "update").failed(5, "credentials")
    assert overlay_file().read_bytes() == before


def test_maintainers_get_a_small_diff_and_an_audit(envgen, pypi, repo):
    folder = Path(shutil.copytree(shipped("matrices"), repo / "matrices"))
    before = {path.name: path.read_text().splitlines() for path in folder.iterdir()}
    publish(pypi.folder, "3.0.0", "cu132", "sm_80", tagged=False, pythons=["cp313"])
    envgen("matrix", "update", "--into", folder).said()
    after = {path.name: path.read_text().splitlines() for path in folder.iterdir()}
    assert all(after[name][: len(lines)] == lines for name, lines in before.items()) and not overlay_file().exists()
    assert after["builds.csv"][len(before["builds.csv"]) :] == [
        "3.0.0,cu132,linux-x86_64,pypi,no,8.0,,3.13,3.13,2.17,,measured,,e5"
    ]
    assert envgen("matrix", "audit", "--into", folder, "--json").json["compared"] == 2

    publish(pypi.folder, "2.13.0", "cu130", "sm_80 sm_90", "0.28.0", "manylinux_2_28_x86_64", False, ["cp310", "cp314"])
    ran = envgen("matrix", "audit", "--json")
    assert (ran.status, [(each["column"], each["found"]) for each in ran.json["differences"]]) == (
        1,
        [("sass", "8.0 9.0")],
    )
    assert [envgen("matrix", "audit", "--into", folder).status for _ in range(2)] == [1, 0]
    envgen("matrix", "audit", "--torch", "1.4").failed(5, "No row could be compared")


def test_lock_judges_a_newer_torch(envgen, pypi, pytorch):
    publish(pypi.folder, "3.0.0", "cu140", "sm_130", tagged=False)
    envgen("lock", "-n", "x", *PASCAL, *OWN_PYTHON).said("3.0.0+cu140", "Not 2.15.0 to 3.0.0", "torch 2.14.1+cu126")


def test_lock_goes_by_the_wheel_where_the_row_was_not_measured(envgen, pytorch, repo):
    for each in pytorch.folder.glob("cu126/torch-2.14.1*"):
        each.unlink()
    publish(pytorch.folder / "cu126", "2.14.1", "cu126", "sm_75 sm_90", None, pythons=[OWN])
    envgen("lock", "-n", "x", *PASCAL, *OWN_PYTHON, "--torch", "2.14.1").failed(
        3, "The wheel of", "no kernels for the GTX"
    )
    ran = envgen("lock", "-n", "x", *PASCAL, *OWN_PYTHON, "--json")
    assert ran.build == "2.14.0+cu126" and "unlike its row" in ran.err
    ran = envgen("lock", "-n", "y", "--gpu", "T4", "--driver", "535.54", *OWN_PYTHON, "--json")
    assert json.loads(Path(ran.json["folders"][0], "plan.json").read_text())["needs"]["sass"] == ["7.5", "9.0"]


def test_conda_builds(envgen, channels):  # noqa: F811
    for variant, kernels in (("130", "sm_90"), ("140", "sm_130")):
        files = {"lib/libtorch_python.so": f"\0{kernels}\0"}
        conda.package(
            channels.folder / "conda-forge", "pytorch", "3.0.0", f"cuda{variant}_mkl_{conda.PY}_h0", files=files
        )
    envgen("lock", "-n", "x", "--backend", "conda", "--accelerator", "cpu", *OWN_PYTHON).said("torch 3.0.0 is out")
    ran = envgen("matrix", "update", "--backend", "conda", "--json")
    assert len(ran.json["builds"]) == 1 and "--conda-architectures" in ran.err
    assert not [name for name in channels.sent if name.startswith("pytorch-3")]
    envgen("matrix", "update", "--backend", "conda", "--conda-architectures").said()
    rows = json.loads(overlay_file().read_text())["tables"]["builds"]
    assert [(row["sass"], row["confidence"]) for row in rows] == [("9.0", "measured"), ("13.0", "measured")]


def test_a_conda_builds_other_pythons_are_learnt_later(envgen, channels):  # noqa: F811
    for python, known in (("py312", ("3.12", "3.12")), ("py311", ("3.11", "3.12")), ("py313", ("3.11", "3.13"))):
        conda.package(channels.folder / "conda-forge", "pytorch", "3.0.0", f"cpu_mkl_{python}_h0")
        envgen("matrix", "update", "--backend", "conda").said()
        rows = json.loads(overlay_file().read_text())["tables"]["builds"]
        assert [(row["python_min"], row["python_max"]) for row in rows] == [known]


@pytest.mark.parametrize("size", [1, 5, 17, 1000])
def test_the_list_is_found_across_the_pieces_of_a_library(size):
    data = b"only sm_100 and later\0sm_75 sm_90a sm_120 compute_120\0sm_80\0"
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    assert read_architectures(pieces) == (("7.5", "9.0", "12.0"), ("12.0",))
