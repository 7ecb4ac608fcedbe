"""A locker's answer does not depend on what it was asked before."""

import sys

from msgspec.structs import replace

from envgen.backends.protocol import Context
from envgen.host.model import Host
from envgen.lockfiles.requirements import LOCK_FILE, versions_in
from envgen.locking.backend import open_backend
from envgen.matrix.loading import load_matrix
from envgen.progress import Silent
from envgen.project.layout import EnvironmentDir
from envgen.resolve.constraints import parse_request
from envgen.resolve.plan import resolve
from envgen.resolve.ranking import Preferences
from envgen.resolve.request import Request
from tests.support.wheels import wheel

HOST = Host("linux", "x86_64", glibc="2.35")
REQUEST = Request(
    backend="pip", python="{}.{}".format(*sys.version_info), accelerator="cu130", as_of="2026-09-15", packages=()
)


def locked_versions(backend, torch):
    matrix = load_matrix()
    constraints = parse_request(replace(REQUEST, torch=torch), HOST.platform, matrix)
    candidate = resolve([HOST], constraints, Preferences(), matrix).best
    return versions_in([backend.lock(candidate, chosen={}, earlier=[], like=[]).files[LOCK_FILE]])


def test_a_later_torch_moves_the_date_only_for_its_own_lock(repo, pypi):
    pypi.usual_upload = "2020-01-01T10:00:00Z"
    # After the date and after torch 2.14.0, but before torch 2.14.1.
    pypi.uploaded[wheel(pypi.folder, "filelock", "2.0").name] = "2026-09-20T10:00:00Z"
    directory = EnvironmentDir(repo / "environments" / "env")
    with open_backend(Context(directory, REQUEST, Silent(), use_pytorch_index=False)) as backend:
        first = locked_versions(backend, "2.14.0")
        assert first["filelock"] == "1.0"
        assert locked_versions(backend, "2.14.1")["filelock"] == "2.0"
        assert locked_versions(backend, "2.14.0") == first
