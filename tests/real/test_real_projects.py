"""Other people's projects, against the real index."""

import subprocess

import pytest

from envgen.backends.protocol import Context
from envgen.backends.wheels.tools import wheel_selector
from envgen.progress import Silent
from envgen.project.layout import EnvironmentDir
from envgen.resolve.request import Request
from tests.importing.test_command import write
from tests.matrix.test_consistency import releases_in_gaps, version_ranges
from tests.real.test_real_pip import pytestmark  # noqa: F401
from tests.support.locks import pins
from tests.support.running import ADA


def test_no_real_release_falls_between_the_matrixs_ranges(tmp_path):
    selector = wheel_selector(Context(EnvironmentDir(tmp_path), Request(), Silent(), use_pytorch_index=False))
    for package, ranges in version_ranges().items():
        if all(ranges):
            releases = {link.version for link in selector.files(package) if not link.version.is_prerelease}
            assert releases and releases_in_gaps(ranges, releases) == [], package


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("torch==1.5.0 numpy==1.18.5 pandas==1.0.5", {"torch": "2.1.0", "numpy": "1.18.5", "pandas": "1.0.5"}),
        ("torch==2.1.0 xformers<0.0.23 einops==0.7.9", {"xformers": "0.0.22.post7", "einops": "0.8.0"}),
    ],
)
def test_an_old_list_locks(envgen, repo, lines, expected):
    write(repo, {"requirements.txt": lines.replace(" ", "\n")})
    envgen("import", ".", "-n", "env", "--backend", "pip").said()
    envgen("lock", "--nearest", *ADA).said()
    assert pins(repo).items() >= expected.items()


def test_an_old_project_runs(envgen, repo, tmp_path):
    code = "import torch, numpy as np\nfrom tensorboardX import SummaryWriter\nprint(np.float(torch.ones(2).sum()))"
    write(repo, {"README.md": "pip install torch==1.5.0", "requirements.txt": "tensorboardX==2.1", "train.py": code})
    created = envgen("create", "-n", "old", "--file", ".", "--nearest", "--backend", "pip", *ADA, "--json").said()
    assert subprocess.check_output([created.json["python"], "train.py"], text=True) == "2.0\n"
    envgen("remove", "-n", "old").said()
