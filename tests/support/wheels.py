"""Small, real wheels."""

import base64
import ensurepip
import hashlib
import zipfile
from pathlib import Path

import pytest

from envgen.matrix.builds import cuda_version_of

LINUX, WINDOWS = "manylinux_2_17_x86_64", "win_amd64"
TORCH = Path(__file__).with_name("simulated_torch.py").read_text()
TORCHVISION = """
import torch
from types import SimpleNamespace as Space
ops = Space(nms=lambda boxes, *_: Space(tolist=lambda: [0] if torch._faulty("nms", boxes.device) else [1, 2]))
torch._faulty("torchvision", "all")
"""
NUMPY = "__version__ = '2.0'\narange = float\n"


def record_line(path, content):
    data = content if isinstance(content, bytes) else content.encode()
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(data)}\n"


def wheel(
    folder, name, version, requires=(), platform="any", files=None, python="py3-none", metadata="", own_module=True
):
    module = name.replace("-", "_")
    stem = f"{module}-{version}"
    info = f"{stem}.dist-info"
    content = {
        **({f"{module}/__init__.py": f"__version__ = {version!r}\n"} if own_module else {}),
        **(files or {}),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}"
        + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {python}-{platform}\n",
    }
    content[f"{info}/RECORD"] = "".join(map(record_line, content, content.values())) + f"{info}/RECORD,,\n"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-{python}-{platform}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in content.items():
            archive.writestr(zipfile.ZipInfo(member), text)
    return path


def torch_files(release, variant):
    version = f"__version__ = '{release}+{variant}'\ncuda = {cuda_version_of(variant)!r}\n"
    return {"torch/__init__.py": TORCH, "torch/version.py": version}


def torch_pair(
    folder, release, vision, variant, platform=LINUX, tagged=True, requires=("filelock",), python="py3-none"
):
    tag = f"+{variant}" if tagged else ""
    wheel(folder, "torch", release + tag, requires, platform, torch_files(release, variant), python)
    files = {"torchvision/__init__.py": TORCHVISION + f"# {variant}"}
    wheel(folder, "torchvision", vision + tag, [f"torch=={release}", "numpy"], platform, files, python)


def source_project(folder, name, requires=(), version="1.0"):
    """A project with a build backend of its own, so that building it needs no download."""
    folder.mkdir(parents=True)
    built = wheel(folder / "built", name, version, requires)
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        f'[project]\nname = "{name}"\nversion = "{version}"\ndependencies = {list(requires)!r}\n'
    )
    (folder / "backend.py").write_text(
        "import shutil\n"
        "def build_wheel(to, *_, **__):\n"
        f"    shutil.copy('built/{built.name}', to)\n"
        f"    return '{built.name}'\n"
        "build_editable = build_wheel\n"
    )
    return folder


def copy_pip(folder):
    found = sorted(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"))
    if not found:
        pytest.skip("this Python carries no pip")
    # Packed again, because some Pythons' copy has bytes after its end, which uv refuses.
    with zipfile.ZipFile(found[-1]) as old, zipfile.ZipFile(folder / found[-1].name, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
