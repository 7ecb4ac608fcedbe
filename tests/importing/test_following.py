"""A request that follows the project's own file."""

import shutil
import sys

import pytest

from envgen.importing.editing import editor_for
from envgen.resolve.packages import parse_package
from tests.support.locks import pins
from tests.support.running import ADA, OWN_PYTHON, UV, shell, snapshot
from tests.support.wheels import source_project, wheel

PYPROJECT = """\
[project]
name = "my-lab"
version = "1.0"
requires-python = ">=3.10"
dependencies = [
    "numpy",
    "torch>=2.7",
]

[dependency-groups]
dev = ["six"]
docs = ["absent"]
"""


@pytest.fixture
def pyproject(repo, pypi):
    (repo / "pyproject.toml").write_text(PYPROJECT)
    (repo / ".python-version").write_text(f"{OWN_PYTHON[1]}\n")
    for name in ("alpha", "beta"):
        wheel(pypi.folder, name, "1.0")
    return repo / "pyproject.toml"


def locked(repo):
    texts = "".join(path.read_text() for path in repo.glob("environments/*/*/requirements*.txt"))
    return {line.split("==")[0]: line.split("==")[1].split()[0] for line in texts.splitlines() if "==" in line}


def test_a_uv_project_from_create_to_ci(envgen, repo, pypi, pyproject, tmp_path, monkeypatch):
    pyproject.write_text(PYPROJECT.replace('docs = ["absent"]\n', ""))
    uv = f"UV_DEFAULT_INDEX={pypi.url} {UV}"
    shell(f"{uv} lock -p {sys.executable} -P torch==2.14.0 -P numpy==1.26.4").said()
    created = envgen("create", *ADA, "--json").said("Follows").json
    assert (created["name"], created["target"]["torch"], locked(repo)["numpy"]) == ("my-lab", "2.14.0", "1.26.4")
    request = repo / "environments/my-lab/envgen.toml"
    assert "numpy" not in request.read_text() and 'follows = "pyproject.toml"' in request.read_text()

    settings = request.read_text()
    envgen("add", "alpha").said("+ alpha 1.0", "pyproject.toml")
    envgen("add", "--dev", "beta").said()
    assert '[\n    "alpha",\n    "numpy",' in pyproject.read_text() and '["beta", "six"]' in pyproject.read_text()
    envgen("update", "--undo").said("- beta 1.0")
    assert "beta" not in pyproject.read_text() and request.read_text() == settings
    shell(f"{uv} sync -p {sys.executable} && .venv/bin/python -c 'import alpha, six'").said()

    shutil.copytree(repo, tmp_path / "clone", ignore=shutil.ignore_patterns(".venv"))
    monkeypatch.chdir(tmp_path / "clone")
    envgen("create", "--locked", "--no-dev", *ADA).said()
    assert envgen("run", "--json", "python", "-c", "import six").status == 1
    (tmp_path / "clone/pyproject.toml").write_text(pyproject.read_text().replace('"alpha"', '"alpha", "beta"'))
    assert envgen("check", "--json").findings == {"request-changed": "error"}
    envgen("create", "--locked", *ADA).failed(1, "pyproject.toml")


def test_plan_foresees_create_in_a_project_that_lists_torch(envgen, repo, pyproject):
    def planned(*flags):
        return envgen("plan", *ADA, "--json", *flags).said().json["targets"][0]["torch"]

    pyproject.write_text(PYPROJECT.replace("torch>=2.7", "torch<2.15"))
    before = snapshot(repo)
    assert (planned(), planned("--name", "other")) == ("2.14.1", "2.16.0")
    assert snapshot(repo) == before
    for text in ("[project", PYPROJECT.replace("torch>=2.7", "requests")):
        pyproject.write_text(text)
        assert "Follows" not in envgen("plan", *ADA).said("torch 2.16.0").text


def test_drop_spares_a_group_that_is_not_taken(envgen, pyproject):
    groups = 'dev = ["six", {include-group = "lint"}]\nlint = ["six"]\ndocs = ["six"]\n'
    pyproject.write_text(PYPROJECT.partition("dev = ")[0] + groups)
    envgen("create", *ADA).said()
    envgen("drop", "six").said("- six")
    assert pyproject.read_text().endswith('lint = []\ndocs = ["six"]\n')
    envgen("drop", "six").said()
    assert "six" not in pyproject.read_text()


def test_lock_says_that_it_has_edited_the_file(envgen, pyproject):
    assert "Edited" not in envgen("lock", *ADA).said().text
    envgen("lock", "alpha", *ADA).said("Edited", "pyproject.toml")


def test_a_name_keeps_its_meaning(envgen, repo, pyproject):
    envgen("lock", "-n", "env", *ADA).said()
    assert "torchvision" in pins(repo) and "six" not in locked(repo)
    envgen("lock", "-n", "own", "--follow", "pyproject.toml", *ADA).said()
    assert "six" in locked(repo)
    envgen("import", "pyproject.toml", "-n", "own").failed(2, "follows pyproject.toml")


def test_an_edit_of_form_or_an_export_leaves_the_lock_current(envgen, pyproject):
    envgen("lock", *ADA).said()
    pyproject.write_bytes(("# note\n" + PYPROJECT.replace('"1.0"', '"2.0"')).replace("\n", "\r\n").encode("utf-8-sig"))
    envgen("export", "uv", "-o", "pyproject.toml").said()
    assert envgen("check", "--json").findings == {}


def test_a_failure_leaves_the_file_as_it_was(envgen, repo, pyproject):
    envgen("create", *ADA).said()
    before = snapshot(repo)
    envgen("add", "absent").failed(5)
    envgen("drop", "filelock").failed(2, "pyproject.toml does not list 'filelock' as a dependency")
    assert snapshot(repo) == before


def test_extras_and_groups_are_saved(envgen, repo, pyproject):
    pyproject.write_text(PYPROJECT.replace("absent", "beta") + '[project.optional-dependencies]\nfast = ["alpha"]\n')
    envgen("lock", *ADA, "--extra", "fast", "--group", "docs").said()
    envgen("lock", *ADA, "--upgrade").said()
    assert {"alpha", "beta", "six"} <= locked(repo).keys()
    envgen("lock", *ADA, "--group", "nope").failed(2, "no group 'nope'")


def test_uvs_constraints_overrides_and_workspace(envgen, repo, pypi, pyproject):
    wheel(pypi.folder, "filelock", "2.0")
    wheel(pypi.folder, "alpha", "2.0", ["beta>5"])
    source_project(repo / "packages/member", "member")
    settings = """
[tool.uv]
constraint-dependencies = ["filelock<2", "unused<1"]
override-dependencies = ["beta==1.0"]
sources = { member = { workspace = true } }
workspace = { members = ["packages/*"] }
"""
    pyproject.write_text(PYPROJECT.replace('"numpy"', '"alpha", "member"') + settings)
    envgen("lock", *ADA).said()
    assert [locked(repo).get(name) for name in ("filelock", "alpha", "beta", "unused")] == ["1.0", "2.0", "1.0", None]
    assert "packages/member" in next(repo.glob("environments/*/*/requirements-unhashed.txt")).read_text()


def test_an_explicit_index_supplies_only_its_packages(envgen, repo, pyproject, serve, monkeypatch):
    private = serve("private", password="s3cret")
    for name in ("secret-sauce", "numpy"):
        wheel(private.folder, name, "9.0")
    settings = f'[[tool.uv.index]]\nname = "lab"\nurl = "{private.url}"\nexplicit = true\n'
    settings += '[tool.uv.sources]\nsecret-sauce = { index = "lab" }\n'
    pyproject.write_text(PYPROJECT.replace('"numpy"', '"numpy", "secret-sauce"') + settings)
    monkeypatch.setenv("UV_INDEX_LAB_USERNAME", "user")
    monkeypatch.setenv("UV_INDEX_LAB_PASSWORD", "s3cret")
    ran = envgen("create", *ADA).said(private.url)
    assert (locked(repo)["secret-sauce"], locked(repo)["numpy"]) == ("9.0", "2.0.0")
    assert not any(b"s3cret" in content for content in snapshot(repo).values() if content)
    assert "s3cret" not in ran.text


def test_the_project_itself_is_installed_if_it_is_a_package(envgen, repo, pypi, tmp_path, monkeypatch):
    monkeypatch.chdir(source_project(tmp_path / "lab", "lab", ["torch==2.14.1+cu130"]))
    envgen("create", *ADA, *OWN_PYTHON).said()
    envgen("add", "six").said()
    envgen("run", "--json", "python", "-c", "import lab, six").said()
    assert envgen("check", "--json").findings == {}


def test_an_index_of_cpu_builds_does_not_cost_the_gpu(envgen, repo, pypi):
    (repo / "requirements.txt").write_text("torch==2.14.1+cpu\n")
    assert envgen("lock", *ADA, "--json").build == "2.14.1+cu130"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
def test_a_requirements_file_keeps_its_encoding_and_line_ends(envgen, repo, pypi, encoding):
    text = "# \u4f9d\u8d56\u9879\u5217\u8868\r\nnumpy<2  # old\r\n"
    (repo / "requirements.txt").write_bytes(text.encode(encoding))
    envgen("lock", *ADA, "six").said()
    assert (repo / "requirements.txt").read_bytes() == f"{text}six\r\n".encode(encoding)
    assert (repo / "environments/repo/envgen.toml").exists()


def test_nearest_is_saved_beside_the_file(envgen, repo, pypi):
    (repo / "requirements.txt").write_text("torch==2.16.0\ntorchvision==0.29.2\n")
    pascal = ("--gpu", "GTX 1080 Ti", "--driver", "580.65")
    assert envgen("lock", *pascal, "--nearest", "--json").build == "2.7.1+cu126"
    assert (repo / "requirements.txt").read_text() == "torch==2.16.0\ntorchvision==0.29.2\n"
    envgen("lock", *pascal, "--locked").said()


def test_a_pyproject_of_tool_settings_is_passed_over(envgen, repo, pypi):
    (repo / "pyproject.toml").write_text("[tool.ruff]\n")
    envgen("lock", *ADA).failed(2, "no name for a new one")
    (repo / "requirements.txt").write_text("six\n")
    envgen("lock", *ADA).said("requirements.txt")


YAML = "name: lab\ndependencies:\n  - python=3.11  # ours\n  - ffmpeg\n"
POETRY = '[tool.poetry.dependencies]\npython = "^3.10"\nSix = "^1"  # why\n'


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ("a\nSix==1 # why\n", "+six>=2", "a\nsix>=2 # why\n"),
        ("a", "+b", "a\nb\n"),
        ("six<2; os_name == 'nt'\n", "+six>=2", 'six>=2; os_name == "nt"\n'),
        ("six; os_name == 'nt'\n", "+six; os_name == 'posix'", "six; os_name == 'nt'\nsix; os_name == 'posix'\n"),
        ("six>=1,<2  # why\n", "+six", "six>=1,<2  # why\n"),
        ("ray[tune]>=2\n", "+ray>=2.5", "ray[tune]>=2.5\n"),
        ("lib @ git+https://h.example/r@a\n", "+lib[x]", "lib[x] @ git+https://h.example/r@a\n"),
        (f"{YAML}  - lab::six=1\n", "+six", f"{YAML}  - lab::six=1\n"),
        (f"{YAML}  - lab::six=1\n", "+six>=2", f"{YAML}  - lab::six>=2\n"),
        (POETRY, "+six", POETRY),
        (
            f'{POETRY}lib = {{version = "^1", source = "corp"}}\n',
            "+lib>=1.2",
            f'{POETRY}lib = {{version = ">=1.2", source = "corp"}}\n',
        ),
        ("six-extra\nsix \\\n  ==1\n-r six.txt\n", "-six", "six-extra\n-r six.txt\n"),
        ("git+https://h.example/r#egg=six\n", "-six", ""),
        ("", "+./lib", "-e ./lib\n"),
        ("-e ./lib  # ours\n", "-./lib", "# ours\n"),
        (YAML, "+six>=1", f"{YAML}  - pip\n  - pip:\n      - six>=1\n"),
        (YAML, "+ffmpeg>=7", YAML.replace("ffmpeg", "ffmpeg>=7")),
        (YAML, "-ffmpeg", YAML.replace("  - ffmpeg\n", "")),
        (
            f"{YAML}  - pip:\n    - a\n",
            "+b; os_name == 'nt'",
            f"{YAML}  - pip:\n    - a\n    - \"b; os_name == 'nt'\"\n",
        ),
        (f"{YAML}  - pip:\n    - a\n", "-a", YAML),
        ('[project]\nname = "x"\n', "+a", '[project]\nname = "x"\ndependencies = [\n    "a",\n]\n'),
        ("[project]\ndependencies = ['z', 'a']\n", "+m", "[project]\ndependencies = ['z', 'a', \"m\"]\n"),
        (
            '[project]\ndependencies = [\n  "a",  # one\n  "b",\n]\n',
            "-a",
            '[project]\ndependencies = [\n  # one\n  "b",\n]\n',
        ),
        (
            '[project]\ndependencies = ["a"]\n',
            "+./lib",
            '[project]\ndependencies = ["a", "mine"]\n\n[tool.uv.sources]\nmine = {path = "./lib", editable = true}\n',
        ),
        (POETRY, "+six>=2", POETRY.replace('"^1"', '">=2"')),
        (POETRY, "+a[b]", POETRY + 'a = {version = "*", extras = ["b"]}\n'),
    ],
)
def test_an_edit_keeps_the_files_form(repo, before, change, after):
    source_project(repo / "lib", "mine")
    editor, package = editor_for(repo / "file", before, repo), parse_package(change[1:])
    assert editor.add(package, "") if change[0] == "+" else editor.drop(package)
    assert editor.text == after


@pytest.mark.parametrize(
    ("name", "text", "phrase"),
    [
        ("requirements.txt", "# This file was autogenerated by uv\nnumpy==2.0.0\n", "written by another tool"),
        ("environment.yml", "dependencies: [python=3.11, numpy]\n", "a line of its own"),
        ("requirements.txt", "<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n", "merge conflict"),
    ],
)
def test_a_file_that_cannot_be_edited_is_refused(envgen, repo, name, text, phrase):
    (repo / name).write_text(text)
    envgen("lock", *ADA, "six").failed(2, phrase)
    assert (repo / name).read_text() == text


def test_overrides_for_several_systems_all_hold(envgen, repo, pyproject):
    overrides = ["numpy==1.26.4; sys_platform == 'linux'", "numpy==2.0.0; sys_platform == 'win32'"]
    pyproject.write_text(f"{PYPROJECT}\n[tool.uv]\noverride-dependencies = {overrides}\n")
    envgen("lock", *ADA).said()
    assert locked(repo)["numpy"] == "1.26.4"
    envgen("lock", "--group", "dev", "six", *ADA).failed(2, "envgen add --group")


@pytest.mark.parametrize("earlier", ["alpha<1", "-r other.txt", "-c other.txt"])
def test_contradictions_are_refused(envgen, repo, pypi, earlier):
    (repo / "other.txt").write_text("alpha<1\n")
    (repo / "requirements.txt").write_text(f"{earlier}\nalpha>=1\n")
    envgen("lock", *ADA).failed(2, "contradicts", "alpha<1", "alpha>=1")


def test_pip_may_install_over_condas_package(envgen, repo):
    (repo / "environment.yml").write_text("dependencies:\n- pytorch\n- six=0.9\n- pip:\n  - six==1.0\n")
    envgen("plan", *ADA).said("Follows")


def test_an_included_file_keeps_its_say(envgen, repo, pypi):
    wheel(pypi.folder, "alpha", "0.5")
    (repo / "base.txt").write_text("alpha<1\n")
    (repo / "requirements.txt").write_text("-r base.txt\nalpha\n")
    envgen("create", *ADA, *OWN_PYTHON).said()
    before = snapshot(repo)
    envgen("add", "alpha>=1").failed(2, "contradicts 'alpha<1' in base.txt")
    assert snapshot(repo) == before
    envgen("drop", "alpha").said("an included file lists it")


def test_a_torch_that_the_file_rules_out_is_said(envgen, pyproject):
    pyproject.write_text(PYPROJECT.replace("torch>=2.7", "torch>=2.16"))
    assert "overrides" not in envgen("lock", *ADA, "--torch", "2.16").said().text
    envgen("lock", *ADA, "--torch", "2.14").said("asks for torch >=2.16", "Removed", "torch2.16-cu132")


def test_why_knows_the_projects_torch_and_its_local_packages(envgen, repo, pyproject):
    source_project(repo / "lib", "mine")
    envgen("lock", *ADA, "./lib").said()
    assert envgen("why", "torch", "--json").json["requested"] == ["torch >=2.7"]
    assert envgen("why", "mine", "--json").json["requested"] == [str(repo / "lib")]


def test_habits_from_uv(envgen, repo, pyproject, monkeypatch):
    envgen("create", *ADA).said()
    monkeypatch.setenv("VIRTUAL_ENV", str(repo / ".venv"))
    envgen("add", "alpha").said(".venv, is unchanged")
    envgen("drop", "--dev", "six").failed(2, "out of its group too")
    envgen("doctor", "--fix", "--dry-run").failed(2, "`envgen install --dry-run`")
    envgen("sync").failed(2, "`envgen create` installs")
