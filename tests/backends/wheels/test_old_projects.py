"""Somebody else's request: dates, preferences, rules for bad pins, old sdists, and the nearest build."""

import json
import re
import tarfile

import pytest

from tests.support.channels import PYTHON
from tests.support.locks import pins
from tests.support.running import ADA, PASCAL
from tests.support.wheels import WINDOWS, source_project, torch_pair, wheel

LINUX = ("--platform", "linux-x86_64")


@pytest.fixture
def ask(repo):
    file = repo / "environments/env/envgen.toml"
    file.parent.mkdir(parents=True)

    def write(text):
        file.write_text('backend = "pip"\n' + text)
        return file

    return write


@pytest.mark.parametrize(
    ("date", "build", "python"),
    [("2021-01-15", "1.7.1+cu110", "3.8"), ("2022/6/1", "1.11.0+cu115", "3.9"), ("2025-07-01", "2.7.1+cu126", "3.13")],
)
def test_torch_and_python_as_of_a_date(envgen, date, build, python):
    ran = envgen("plan", "--gpu", "A100", "--driver", "580", *LINUX, "--as-of", date, "--json")
    assert (ran.build, ran.target["python"]) == (build, python)


@pytest.mark.parametrize("date", ["01/02/2024", "2024-13-01", "yesterday"])
def test_what_is_not_a_date(envgen, date):
    envgen("plan", *ADA, "--as-of", date).failed(2, "2022-06-01")


def test_packages_as_of_a_date(envgen, repo, pypi, ask):
    torch_pair(pypi.folder, "2.7.1", "0.22.1", "cu126", tagged=False, requires=["typed>=2"])
    dates = {"tool 1.0": "2021", "tool 2.0": "2024", "late 1.0": "2023", "late 2.0": "2024", "pinned 1.0": "2021"}
    dates |= {"pinned 2.0": "2024", "pinned 3.0": "2025", "typed 1.0": "2021", "typed 2.0": "2025", "typed 3.0": "2026"}
    dates |= {"hub 1.0": "2021", "hub 2.0": "2023", "hub 3.0": "2024"}
    for release, year in dates.items():
        needs = ["hub>=2"] if release == "pinned 2.0" else []
        pypi.uploaded[wheel(pypi.folder, *release.split(), needs).name] = f"{year}-01-01T10:00:00Z"
    ask('as-of = 2022-06-01\ntorch = "2.7.1"\npackages = ["tool", "late", "pinned>=2"]')
    envgen("lock", *PASCAL).said()
    assert pins(repo).items() >= {"tool": "1.0", "late": "1.0", "pinned": "2.0", "typed": "2.0", "hub": "2.0"}.items()


def test_preferences_give_way_and_the_authors_variant_is_taken_where_it_runs(envgen, repo, pypi, ask):
    for version in ("1.0", "2.0"):
        wheel(pypi.folder, "dep", version)
    wheel(pypi.folder, "top", "1.0", ["dep", "numpy>=2"])
    wishes = 'prefer = ["Dep==1.0", "numpy==1.26.4", "gone==1"]\nprefer-accelerator = "cu118"\n'
    ask(wishes + 'packages = ["top"]\ntorch = "2.7"')
    assert envgen("plan", *PASCAL, "--json").build == "2.7.1+cu118"
    assert envgen("plan", "--gpu", "5090", "--driver", "580", "--json").build == "2.7.1+cu128"
    envgen("lock", *PASCAL).said()
    assert (pins(repo)["dep"], pins(repo)["numpy"], "gone" in pins(repo)) == ("1.0", "2.0.0", False)


def test_one_bad_pin_is_dropped_or_replaced_everywhere(envgen, repo, pypi, ask):
    wheel(pypi.folder, "top", "1.0", ["vanished", "six==0.1"])
    packages = 'packages = ["top", "sklearn==0.0"]\n'
    ask(packages)
    envgen("lock", *ADA).failed(5, "[replace]")
    ask(packages + '[replace]\nvanished = ""\nSix = "six>=1"\nsklearn = "numpy<2"')
    envgen("create", *ADA).said()
    assert (pins(repo)["six"], pins(repo)["numpy"], "vanished" in pins(repo)) == ("1.0", "1.26.4", False)
    ask('[replace]\nsix = "six --index-url x"')
    envgen("plan", *ADA).failed(2, "is not a package")


def test_an_index_of_the_request(envgen, repo, pypi, serve, ask):
    own = serve("own")
    wheel(own.folder, "six", "0.5")
    ask(f'packages = ["six"]\nindexes = ["{own.url}"]')
    assert envgen("create", *ADA).status == 0 and pins(repo)["six"] == "0.5"


def test_an_old_sdist_gets_what_it_needs_to_build(envgen, pypi, ask, tmp_path):
    folder = source_project(tmp_path / "old-1.0", "old")
    backend = folder / "backend.py"
    backend.write_text("import pkg_resources, helper\nassert helper.__version__ == '1.0'\n" + backend.read_text())
    (folder / "pyproject.toml").write_text((folder / "pyproject.toml").read_text().partition("[project]")[0])
    with tarfile.open(pypi.folder / "old-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(folder, "old-1.0")
    wheel(pypi.folder, "setuptools", "65.0", files={"pkg_resources/__init__.py": ""})
    for name, version in (("setuptools", "84.0"), ("helper", "1.0"), ("helper", "2.0")):
        wheel(pypi.folder, name, version)
    ask('packages = ["old"]')
    envgen("lock", *ADA).failed(5, "helper", "[build-dependencies]")
    ask('packages = ["old"]\nbuild-constraints = ["helper<2"]\n[build-dependencies]\nold = ["helper"]')
    envgen("create", *ADA).said("old is built with helper, setuptools<66")


def test_a_torch_that_cannot_run_or_predates_the_card(envgen, ask):
    file = ask(
        'python = "3.6"\ntorch = "1.4.0"\npackages = ["torchvision==0.5.0", "numpy==1.16.4", "tqdm"]  # theirs\n'
    )
    ran = envgen("plan", *ADA, *LINUX).failed(3, "--nearest")
    assert re.search(r"nearest that runs is 1\.7\.0\+cu110: pass --torch 1\.7\.0 and unpin torchvision", ran.err)
    assert "fully supports the GPU is 2.0.1+cu118: pass --torch 2.0.1 --python 3.8 and unpin torchvision" in ran.err
    envgen("plan", *ADA, *LINUX, "--torch", "1.10", "torchvision").said("is older than the RTX 4090", "--nearest takes")
    assert envgen("plan", *PASCAL, *LINUX, "--nearest", "--json").target["torch"] == "1.4.0"
    assert (
        envgen("render", *ADA, *LINUX, "--nearest", "--json").said("becomes torchvision 0.15.2").build == "2.0.1+cu118"
    )
    assert '["torchvision", "numpy==1.16.4", "tqdm"]  # theirs' in file.read_text() and '"3.8"' in file.read_text()


def test_the_nearest_torch_keeps_what_is_compiled_here_and_drops_what_it_contains(envgen, ask):
    packages = '["causal-conv1d==1.1.1", "functorch==0.2.0", "torchtext==0.6.0", "torchdata==0.4.0", "tqdm<5"]'
    file = ask(f'torch = "1.12.0"\npackages = {packages}\n')
    envgen("render", *ADA, *LINUX, "--nearest").said("functorch==0.2.0 is dropped")
    assert '["causal-conv1d==1.1.1", "torchtext==0.6.0", "torchdata", "tqdm<5"]' in file.read_text()


def test_what_pins_the_old_torch_moves_with_it(envgen, ask):
    file = ask(
        'python = "3.10"\npackages = ["torch==1.13.1; os_name == \'posix\'", "torchtext==0.14.1", "tqdm==4.1"]\n'
    )
    hopper = ("--gpu", "H100", "--driver", "580", *LINUX)
    envgen("plan", *hopper, "--torch", "2.7.0").failed(3, "cannot have torchtext==0.14.1", "unpin torchtext")
    envgen("render", *hopper, "--nearest").said()
    assert '"torchtext", "tqdm==4.1"' in file.read_text()


@pytest.mark.parametrize(("pin", "status"), [("7.0.0", 5), ("7.1.2", 0), ("9.0.0", 5)])
def test_a_conflict_with_a_cap_gives_its_reason(envgen, pypi, ask, pin, status):
    torch_pair(pypi.folder, "1.3.1", "0.4.2", "cu101", tagged=False)
    for version in ("6.2.2", "7.0.0", "7.1.2", "9.0.0"):
        wheel(pypi.folder, "pillow", version)
    ask(f'torch = "1.3.1"\npackages = ["torchvision", "pillow=={pin}"]')
    ran = envgen("lock", *PASCAL, *LINUX)
    assert ran.status == status and "numpy<2 is envgen's" not in ran.err
    assert ("is envgen's limit: this torchvision imports" in ran.err) == bool(status)


def test_a_wheel_with_limits_that_only_an_old_pip_reads(envgen, repo, pypi, ask):
    pypi.uploaded[wheel(pypi.folder, "frames", "0.23", ["zones (>=2011k,<2019.*)"]).name] = "2026-12-01T10:00:00Z"
    pypi.uploaded[wheel(pypi.folder, "sloppy", "1.0", ["six>=0.1<9"]).name] = "2026-12-01T10:00:00Z"
    for version in ("2010", "2018.5", "2020"):
        wheel(pypi.folder, "zones", version)
    pypi.usual_upload = "2020-01-01T10:00:00Z"
    ask('as-of = 2026-11-30\npackages = ["frames==0.23", "sloppy==1.0"]')
    assert envgen("create", *ADA, "--python", PYTHON).status == 0 and pins(repo)["zones"] == "2018.5"


def test_the_conflict_with_a_python_that_has_the_wheels_is_shown(envgen, pypi, ask):
    wheel(pypi.folder, "picky", "1.0", ["six==0.1"], "manylinux_2_17_x86_64", python="cp312-cp312")
    ask('packages = ["picky==1.0"]')
    envgen("lock", *ADA, *LINUX).failed(5, "Python 3.13", "Another Python fails too", "Python 3.12", "six==0.1")


def test_a_release_from_before_the_projects_linux_wheels_is_built_from_source(envgen, repo, pypi, ask, tmp_path):
    with tarfile.open(pypi.folder / "old-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(source_project(tmp_path / "old-1.0", "old"), "old-1.0")
    wheel(pypi.folder, "old", "1.0", platform=WINDOWS)
    wheel(pypi.folder, "old", "2.0", platform="manylinux_2_17_x86_64")
    ask('packages = ["old==1.0"]')
    envgen("lock", *ADA, *LINUX).said("old has no wheel for this platform")
    assert pins(repo)["old"] == "1.0"


def test_a_source_package_whose_build_imports_torch(envgen, pypi, ask, tmp_path):
    folder = source_project(tmp_path / "renderer-1.0", "renderer")
    (folder / "backend.py").write_text("import torch\n")
    (folder / "pyproject.toml").write_text((folder / "pyproject.toml").read_text().partition("[project]")[0])
    with tarfile.open(pypi.folder / "renderer-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(folder, "renderer-1.0")
    ask('packages = ["renderer"]')
    ran = envgen("lock", *ADA).failed(5, "renderer needs torch in order to build", "./directory")
    assert "tool.uv" not in ran.err


def test_a_torch_later_than_the_date_is_said_to_be(envgen):
    ran = envgen("plan", *ADA, *LINUX, "--as-of", "2020-10-01", "--torch", "2.0.0", "--json")
    assert "2.0.0 is later than 2020-10-01, and the first release that the request allows." in ran.target["reasons"]


def test_an_unpinned_package_later_than_the_date_brings_what_it_needs(envgen, repo, pypi, ask):
    for name, version, needs, year in (
        ("base", "1", [], 2021),
        ("base", "2", [], 2023),
        ("late", "1", ["base>=2"], 2024),
    ):
        pypi.uploaded[wheel(pypi.folder, name, version, needs).name] = f"{year}-01-01T10:00:00Z"
    torch_pair(pypi.folder, "2.7.1", "0.22.1", "cu126", tagged=False)
    ask('as-of = 2022-06-01\ntorch = "2.7.1"\npackages = ["late"]')
    assert envgen("lock", *PASCAL).status == 0 and pins(repo)["base"] == "2"


def test_a_python_later_than_the_date_gets_the_first_wheel_and_no_ancient_source(envgen, repo, pypi, ask, tmp_path):
    with tarfile.open(pypi.folder / "image-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(source_project(tmp_path / "image-1.0", "image"), "image-1.0")
    pypi.uploaded["image-1.0.tar.gz"] = "2015-01-01T10:00:00Z"
    for version, tag, year in (("2", "cp39-cp39", 2021), ("3", "cp312-cp312", 2023), ("4", "cp312-cp312", 2024)):
        file = wheel(pypi.folder, "image", version, platform="manylinux_2_17_x86_64", python=tag)
        pypi.uploaded[file.name] = f"{year}-01-01T10:00:00Z"
    torch_pair(pypi.folder, "2.7.1", "0.22.1", "cu126", tagged=False)
    ask('as-of = 2022-06-01\ntorch = "2.7.1"\npython = "3.12"\npackages = ["image"]')
    assert envgen("lock", *PASCAL, *LINUX).status == 0 and pins(repo)["image"] == "3"


def test_an_older_setuptools_holds_where_the_build_asks_for_more(envgen, pypi, ask, tmp_path):
    folder = source_project(tmp_path / "old-1.0", "old")
    backend = folder / "backend.py"
    asks = "from setuptools import Feature\nget_requires_for_build_wheel = lambda *_, **__: ['six', 'setuptools']\n"
    backend.write_text(asks + backend.read_text())
    settings = (folder / "pyproject.toml").read_text().partition("[project]")[0]
    (folder / "pyproject.toml").write_text(settings.replace("[]", '["setuptools"]'))
    with tarfile.open(pypi.folder / "old-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(folder, "old-1.0")
    wheel(pypi.folder, "setuptools", "45.0", files={"setuptools/__init__.py": "Feature = None"})
    wheel(pypi.folder, "setuptools", "84.0")
    ask('packages = ["old"]')
    envgen("create", *ADA).said("every sdist is built with setuptools<46")


@pytest.mark.parametrize(
    ("line", "rule", "instead"),
    [("-e .[dev]", '"." = ""', []), ("./sub", '"./sub/" = "six"', ["six"]), ("./sub", "'.\\sub' = ''", [])],
)
def test_a_rule_for_a_local_path_outlives_each_import(envgen, repo, pypi, ask, line, rule, instead):
    for folder in (repo, repo / "sub"):
        folder.mkdir(exist_ok=True)
        (folder / "setup.py").write_text("raise SystemExit('cpp_extension')")
    (repo / "requirements.txt").write_text(f"{line}\nnumpy\n")
    file = ask(f"[replace]\n{rule}")
    envgen("import", "requirements.txt").said("`replace` rule")
    envgen("lock", *ADA).said()
    plan = json.loads(next(file.parent.glob("*/plan.json")).read_text())
    assert [each["name"] for each in plan["direct"]] == ["numpy", *instead] and not plan["toolkit"]


@pytest.mark.parametrize(
    ("torch", "flags", "build"),
    [
        ("1.11", LINUX, "2.1.0+cu121"),
        ("2.0.0", LINUX, "2.1.0+cu121"),
        ("2.2.1", LINUX, "2.2.1+cu121"),
        ("1.11", (*LINUX, "--mirror", "."), "2.0.1+cu118"),
        ("1.11", ("--platform", "windows-x86_64"), "2.0.0+cu118"),
        ("1.11", (*LINUX, "--accelerator", "cpu"), "1.11.0+cpu"),
    ],
)
def test_the_nearest_is_one_that_an_allowed_source_has(envgen, ask, monkeypatch, torch, flags, build):
    monkeypatch.delenv("PIP_NO_INDEX")
    ask(f'torch = "{torch}"')
    target = envgen("plan", *ADA, *flags, "--nearest", "--json").target
    assert f"{target['torch']}+{target['accelerator']}" == build


@pytest.mark.parametrize(
    ("held", "build"),
    [
        ("six-1.16.0-py3-none-any.whl", "2.1.0+cu121"),
        ("torch-2.13.0+cpu-cp311-cp311-linux_x86_64.whl", "2.1.0+cu121"),
        ("torch-2.0.1+cu118-cp311-cp311-linux_x86_64.whl", "2.0.1+cu118"),
        ("links.html", "2.0.1+cu118"),
    ],
)
def test_a_folder_of_other_wheels_does_not_mislead_nearest(envgen, ask, tmp_path, monkeypatch, held, build):
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_FIND_LINKS", (tmp_path / "links").as_uri())
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / held).touch()
    ask('torch = "1.11"')
    assert envgen("plan", *ADA, *LINUX, "--nearest", "--json").build == build


def test_the_advice_names_what_nearest_would_take(envgen, ask, monkeypatch):
    monkeypatch.delenv("PIP_NO_INDEX")
    ask('torch = "1.11"')
    envgen("plan", *ADA, *LINUX).said("fully supports the GPU is 2.1.0")
    monkeypatch.delenv("ENVGEN_NO_PYTORCH_INDEX")
    envgen("plan", *ADA, *LINUX).said("fully supports the GPU is 2.0.1+cu118")


@pytest.mark.parametrize("pin", ['torch = "2.2.1"\npackages = [', 'packages = ["torch==2.2.1", '])
def test_a_torch_that_stays_is_not_said_to_move(envgen, ask, pin):
    file = ask(pin + '"torchvision==0.15.2"]')
    ran = envgen("render", *ADA, *LINUX, "--nearest").said("so torchvision==0.15.2 becomes torchvision")
    assert "torch becomes" not in ran.err + ran.out and pin + '"torchvision"]' in file.read_text()


def test_what_a_later_torch_needs_indirectly_is_of_its_day(envgen, repo, pypi, ask):
    torch_pair(pypi.folder, "2.7.1", "0.22.1", "cu126", tagged=False, requires=["algebra"])
    for version, year in enumerate((2019, 2025, 2026), 1):
        for name, needs in (("algebra", [f"digits>={version}"]), ("digits", []), ("tool", [])):
            pypi.uploaded[wheel(pypi.folder, name, str(version), needs).name] = f"{year}-01-01T10:00:00Z"
    ask('as-of = 2020-01-01\ntorch = "2.7.1"\npackages = ["tool"]')
    envgen("lock", *PASCAL).said()
    assert pins(repo).items() >= {"algebra": "2", "digits": "2", "tool": "1"}.items()


def test_a_torch_that_no_source_has_points_to_the_nearest(envgen, pypi, ask):
    ask('torch = "1.11"')
    envgen("lock", *ADA, *LINUX).failed(5, "--nearest, which takes 2.1.0+cu121")
