"""Small, real conda packages, in channels that rattler, conda and micromamba can read."""

import hashlib
import io
import json
import sys
import tarfile
from pathlib import Path

from tests.support.wheels import NUMPY, TORCHVISION, torch_files

PYTHON = "{}.{}".format(*sys.version_info)
PY = "py" + PYTHON.replace(".", "")
SITE = f"lib/python{PYTHON}/site-packages"


def package(channel, name, version, build="h0_0", depends=(), files=None, subdir="linux-64"):
    files = {path: text.encode() for path, text in (files or {}).items()}
    index = {"name": name, "version": version, "build": build, "build_number": 0, "depends": depends, "subdir": subdir}
    paths = [
        {"_path": path, "path_type": "hardlink", "sha256": hashlib.sha256(data).hexdigest(), "size_in_bytes": len(data)}
        for path, data in files.items()
    ]
    files["info/index.json"] = json.dumps(index).encode()
    files["info/paths.json"] = json.dumps({"paths": paths, "paths_version": 1}).encode()
    for folder in (channel / subdir, channel / "noarch"):
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "repodata.json").exists():
            (folder / "repodata.json").write_text(json.dumps({"info": {"subdir": folder.name}, "packages": {}}))
    archive = channel / subdir / f"{name}-{version}-{build}.tar.bz2"
    with tarfile.open(archive, "w:bz2") as tar:
        for path, data in files.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(data), 0o755
            tar.addfile(member, io.BytesIO(data))
    data, listing = archive.read_bytes(), archive.with_name("repodata.json")
    repodata = json.loads(listing.read_text())
    digests = {"sha256": hashlib.sha256(data).hexdigest(), "md5": hashlib.md5(data).hexdigest(), "size": len(data)}
    repodata["packages"][archive.name] = {**index, **digests}
    listing.write_text(json.dumps(repodata))
    return archive


def python_package(channel, name, version, build=None, depends=(), files=None, distribution=None):
    stem = f"{distribution or name}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {distribution or name}\nVersion: {version}\n"
    files = {**(files or {f"{name}/__init__.py": ""}), f"{stem}.dist-info/METADATA": metadata}
    inside = {f"{SITE}/{path}": text for path, text in files.items()}
    return package(channel, name, version, build or f"{PY}_0", [f"python {PYTHON}.*", *depends], inside)


def torch_packages(channel, release, variant, build, vision, vision_build, depends=()):
    python_package(channel, "pytorch", release, build, depends, torch_files(release, variant), "torch")
    files = {"torchvision/__init__.py": TORCHVISION}
    python_package(channel, "torchvision", vision, vision_build, [f"pytorch {release}"], files)


def fill_conda_forge(channel):
    """Its Python is a launcher that makes the tests' own interpreter take the environment for a virtual one."""
    base = Path(sys._base_executable).resolve()
    launcher = f'#!/bin/bash\nexec -a "$0" {base} "$@"\n'
    files = {"bin/python": launcher, "pyvenv.cfg": f"home = {base.parent}\n", f"{SITE}/README": ""}
    package(channel, "python", f"{PYTHON}.0", depends=["__glibc >=2.17"], files=files)
    python_package(channel, "pip", "25.0")
    for version in ("1.26.4", "2.0.0"):
        python_package(channel, "numpy", version, files={"numpy/__init__.py": NUMPY})
    for name, versions in {"cuda-version": "12.6 12.9", "cudnn": "9.10.2 9.20.0", "mkl": "2024.0 2025.0"}.items():
        for version in versions.split():
            package(channel, name, version)
    package(channel, "cudatoolkit", "11.3.1")
    needs = ["__cuda >=12", "cuda-version >=12.9,<13", "cudnn >=9", "__glibc >=2.28"]
    torch_packages(channel, "2.10.0", "cu129", f"cuda129_mkl_{PY}_h0_300", "0.25.0", f"cuda129_{PY}_h0_0", needs)
    torch_packages(channel, "2.10.0", "cpu", f"cpu_mkl_{PY}_h0_100", "0.25.0", f"cpu_{PY}_h0_0")
    torch_packages(channel, "2.14.1", "cpu", f"cpu_mkl_{PY}_h0_100", "0.29.1", f"cpu_{PY}_h0_0")


def fill_pytorch(channel, cuda=True):
    """With the real build strings. The CPU build needs less, and so tempts a solver."""
    torch_packages(channel, "2.5.1", "cpu", f"py{PYTHON}_cpu_0", "0.20.1", f"{PY}_cpu", ["mkl"])
    package(channel, "cpuonly", "2.0", "0")
    if cuda:
        build, needs = f"py{PYTHON}_cuda11.8_cudnn9.1.0_0", ["mkl", "pytorch-cuda >=11.8,<11.9"]
        torch_packages(channel, "2.5.1", "cu118", build, "0.20.1", f"{PY}_cu118", needs)
        package(channel, "pytorch-cuda", "11.8", "h7e8668a_6", ["cuda-cudart >=11.8,<12.0"])
