"""The request's variables reach activation, `run` and the Jupyter kernel."""

import json
import shutil
import sys

import pytest

from tests.support.running import ADA, shell
from tests.support.wheels import wheel

ODD = "a b;$(touch pwned)&%x%\\"


def set_variables(repo, text):
    file = repo / "environments/env/envgen.toml"
    file.write_text(file.read_text().partition("[variables]")[0] + f"[variables]\n{text}\n")


def test_in_a_virtual_environment(envgen, env, repo, pypi, tmp_path, monkeypatch):
    wheel(pypi.folder, "ipykernel", "1.0")
    envgen("create", "--kernel", *ADA).said()
    activate, locks = (env.prefix / "bin/activate").read_text(), list(repo.glob("environments/env/*/plan.json"))
    plan = locks[0].read_text()
    monkeypatch.setenv("SCRATCH", "/scratch/me")
    set_variables(repo, f"HF_HOME = '${{SCRATCH}}/hf'\nDATA = '${{PROJECT_ROOT}}/data'\nTHREADS = 4\nODD = '{ODD}'")
    expected = f"/scratch/me/hf|{repo}/data|4|{ODD}"
    show = 'printf "%s|%s|%s|%s" "$HF_HOME" "$DATA" "$THREADS" "$ODD"'
    envgen("run", "--json", "sh", "-c", show).said(expected)

    assert envgen("create", *ADA, "--json").json["verified_now"]
    assert locks[0].read_text() == plan
    assert shell(f"HF_HOME=old; . {env.prefix}/bin/activate; {show}; deactivate; {show}").out == f"{expected}old|||"
    if shutil.which("fish"):
        shell(f"fish -c 'source {env.prefix}/bin/activate.fish; echo $HF_HOME $ODD'").said(f"/scratch/me/hf {ODD}")
    (kernel,) = tmp_path.glob("home/jupyter/kernels/*/kernel.json")
    assert json.loads(kernel.read_text())["env"]["HF_HOME"] == "/scratch/me/hf"
    assert envgen("check", "--json").findings == {}

    envgen("create", "--force", *ADA).said()
    shell(f". {env.prefix}/bin/activate; {show}").said(expected)
    set_variables(repo, "")
    envgen("create", *ADA).said()
    assert (env.prefix / "bin/activate").read_text() == activate
    assert "HF_HOME" not in kernel.read_text() and env.kept == {}


def test_an_edited_activation_script_keeps_its_edit(envgen, env, repo):
    env.append("bin/activate")
    set_variables(repo, "A = '1'")
    envgen("create", *ADA).said()
    assert "my edit" in (env.prefix / "bin/activate").read_text()
    envgen("remove").failed(2, "bin/activate")


@pytest.mark.skipif(sys.version_info < (3, 11), reason="the newest torch needs 3.11")
def test_in_a_conda_environment(envgen, make, repo, channels):
    env = make("env", "conda-pip")
    set_variables(repo, "HF_HOME = '/models'")
    envgen("create", *ADA).said()
    assert json.loads((env.prefix / "conda-meta/state").read_text())["env_vars"]["HF_HOME"] == "/models"
    set_variables(repo, "OTHER = '1'")
    envgen("create", *ADA).said()
    assert "HF_HOME" not in (env.prefix / "conda-meta/state").read_text()
    envgen("remove").said()


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("HF_TOKEN = 'hf_s3cret'", "looks like a secret"),
        ("A = '${WANDB_API_KEY}'", "looks like a secret"),
        ("PROXY = 'https://me:s3cret@proxy.example'", "looks like a secret"),
        ("'A B' = '1'", "not the name of a variable"),
        ("PATH = '/x'", "set by activation"),
        ("A = '$A:more'", "refers to itself"),
        ("A = '$NOT_SET_ANYWHERE'", "which is not set"),
        ('A = "x\\ny"', "line break"),
    ],
)
def test_what_is_refused(envgen, repo, line, phrase):
    (repo / "environments/env").mkdir(parents=True)
    (repo / "environments/env/envgen.toml").write_text(f"[variables]\n{line}\n")
    assert "s3cret" not in envgen("create", *ADA).failed(2, phrase).text


def test_an_unset_reference_and_a_misplaced_setting_are_said(envgen, env, repo):
    set_variables(repo, "DATA = '$NOWHERE/data'")
    envgen("run", "--json", "true").said("refers to $NOWHERE")
    set_variables(repo, "torch = '2.14'")
    envgen("create", *ADA).failed(2, "torch stands under [variables]")
