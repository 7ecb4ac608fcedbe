"""Indexes, paths, importing again, installed environments, and `create --file`."""

import json
import shutil
import subprocess

import pytest

from envgen import import_file
from envgen.project.requestfile import load_request
from tests.support.running import A100, ADA, OWN_PYTHON

REQUEST = "environments/x/envgen.toml"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_an_index_is_used_only_when_trusted_and_never_with_credentials(repo, envgen):
    lines = "-i https://me:hunter2@own.example/simple/\na @ git+https://hunter2@code.example/a\n"
    write(repo, {"r.txt": lines})
    first = envgen("import", "r.txt", "-n", "x", "--json").said("--trust-index https://own.example/simple")
    assert "indexes" not in first.json["request"]
    assert first.json["format"] == 1 and {"line", "action", "reason"} <= set(first.json["changes"][0])
    second = envgen("import", "r.txt", "--trust-index", "https://me:hunter2@own.example/simple", "--json")
    assert second.json["request"]["indexes"] == ["https://own.example/simple"]
    assert "hunter2" not in first.text + second.text + (repo / REQUEST).read_text()


def test_paths_and_includes_start_at_their_file(repo):
    write(repo, {"sub/r.txt": "-e lib[x]\n./gone\n-r in/a.txt\n-r in/a.txt", "sub/lib/setup.py": "raise SystemExit"})
    write(repo, {"sub/in/a.txt": "six\n-c c.txt", "sub/in/c.txt": "six<2\nidna==3.4"})
    imported = import_file("sub/r.txt", name="x")
    assert (imported.request.packages, imported.request.prefer) == (("./sub/lib[x]", "six<2"), ("idna==3.4",))
    assert any((each.line, each.action, each.where) == ("./gone", "dropped", "r.txt:2") for each in imported.changes)


def test_importing_again_keeps_the_users_rules(repo, envgen):
    own = '# mine\nas-of = 2023-01-02\ntorch = "2.0"\npackages = ["rich"]\nmirrors = ["tuna"]\n[replace]\ngone = ""\n'
    write(repo, {REQUEST: own, "r.txt": "gone==1\ntorchvision==0.16.0+cu118"})
    envgen("import", "r.txt").said("`replace` rule drops it", "rich", "earlier request")
    request = load_request(repo / REQUEST)
    assert (request.replace, request.as_of, request.mirrors) == ({"gone": ""}, "2023-01-02", ("tuna",))
    assert (request.torch, request.prefer_accelerator) == (None, "cu118")
    assert request.packages == ("gone==1", "torchvision==0.16.0")
    assert "# mine" in (repo / REQUEST).read_text()


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_an_old_project_gets_the_date_of_its_commit_and_a_current_one_none(repo, envgen):
    def commit(name, *date):
        write(repo, {name: "six"})
        for command in ("init -q", f"add {name}", "-c user.name=a -c user.email=a@b.example commit -qm x"):
            subprocess.run(["git", *command.split(), *(date if "commit" in command else ())], check=True)

    commit("requirements.txt", "--date", "2021-03-04T12:00:00")
    commit("NEWS")
    envgen("render", "--follow", "requirements.txt", *ADA).said("last committed on 2021-03-04")
    ran = envgen("import", "requirements.txt", "-n", "x", "--json").said("last committed on 2021-03-04")
    assert ran.json["proposed_as_of"] == ran.json["request"]["as-of"] == "2021-03-04"
    assert not import_file("requirements.txt", name="x", as_of="None").request.as_of
    commit("train.py")
    assert not import_file("requirements.txt", name="y").request.as_of
    envgen("import", "requirements.txt", "-n", "x", "--as-of", "June").failed(2, "not a date")


def test_an_environment_gives_its_top_level(repo, envgen):
    site = "env/lib/python3.10/site-packages"
    needs = {"torch-2.1.0": ["sympy"], "sympy-1.12": [], "app-1.0": ["torch", "rich", 'six; extra == "x"']}
    needs |= {"rich-13.0": [], "six-1.16": [], "ring_a-1": ["ring-b"], "ring_b-1": ["ring-a"], "pip-23.0": []}
    for stem, names in needs.items():
        write(repo, {f"{site}/{stem}.dist-info/METADATA": "".join(f"Requires-Dist: {name}\n" for name in names)})
    source = {"url": "https://code.example/app", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    write(repo, {f"{site}/app-1.0.dist-info/direct_url.json": json.dumps(source)})
    write(repo, {f"{site}/torch/version.py": "cuda = '11.8'", "env/conda-meta/python-3.10.4-h1_0.json": "{}"})
    write(
        repo, {"env/conda-meta/sox-14.4-h1_0.json": '{"depends": ["mad >=1"]}', "env/conda-meta/mad-1-h1_0.json": "{}"}
    )
    request = import_file(prefix="env", name="x").request
    assert (request.torch, request.python, request.prefer_accelerator) == ("2.1.0", "3.10", "cu118")
    assert request.packages == ("app @ git+https://code.example/app@abc", "ring-a==1", "six==1.16")
    assert set(request.prefer) == {"pip==23.0", "rich==13.0", "ring-b==1", "sympy==1.12", "python==3.10.4"}
    assert request.conda_packages == ("sox=14.4",)
    envgen("import", "--prefix", ".").failed(2, "not a Python environment")
    envgen("import").failed(2, "either a file")


def test_create_goes_all_the_way_or_writes_nothing(repo, envgen, pypi, gpu):
    gpu(A100)
    write(repo, {"bad.txt": "absent==1", "r.txt": "torch==2.14.0\nnumpy<2"})
    assert envgen("create", "-n", "x", "--file", "bad.txt", *OWN_PYTHON).status
    assert not (repo / "environments").exists()
    assert envgen("create", "-n", "x", "--file", "r.txt", "six", *OWN_PYTHON, "--json").build == "2.14.0+cu130"
    assert load_request(repo / REQUEST).packages == ("numpy<2", "six")
    envgen("create", "--extra", "gpu").failed(2, "--file")
