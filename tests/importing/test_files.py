"""What each kind of file becomes."""

import pytest

from envgen import import_file

CONDA = "dependencies:\n"
EXPORT = """name: old
dependencies:
  - _openmp_mutex=5.1=1_gnu
  - vc=14.2=h21ff451_1
  - openssl=3.0.9=h2bbff1b_0
  - cudatoolkit=11.3.1=h59b6b97_2
  - python=3.8.17=h1aa4202_0
  - pytorch=1.10.2=py3.8_cuda11.3_cudnn8_0
  - six=1.16.0=pyhd3eb1b0_1
  - pywin32=305=py38h2bbff1b_0
  - pytables=3.8.0=py38h1_0
  - opencv=4.6.0=py38h2_0
  - librosa=0.9.2=pyhd8ed1ab_0
  - pip:
    - idna==3.4
    - timm==0.6.12
"""
FROM_EXPORT = {
    "python": "3.8",
    "torch": "1.10.2",
    "prefer_accelerator": "cu113",
    "packages": ("tables==3.8.0", "opencv-python==4.6.0.*", "librosa==0.9.2", "timm==0.6.12"),
    "prefer": ("six==1.16.0", "idna==3.4", "python==3.8.17"),
    "conda_packages": (),
}
SPECS = [line[4:] for line in EXPORT.splitlines() if line.startswith("  - ") and "=" in line]
PIPS = ["idna=3.4=pypi_0", "timm=0.6.12=pypi_0"]
UV = """[project]
name = "app"
dependencies = ["tool[fast]"]
[project.optional-dependencies]
gpu = ["torch==2.5.1"]
all = ["app[gpu]", "rich"]
[dependency-groups]
lint = ["ruff"]
dev = [{include-group = "lint"}]
[tool.uv.sources]
tool = {git = "https://code.example/tool", tag = "v2"}
torch = [{index = "cuda", extra = "gpu"}]
[[tool.uv.index]]
name = "cuda"
url = "https://download.pytorch.org/whl/cu124"
explicit = true
"""
POETRY = """[tool.poetry.dependencies]
python = "^3.9"
torch = "2.1.2+cu121"
a = "^0.3.1"
b = {version = "~1.2", extras = ["x"], platform = "linux"}
c = "*"
d = {version = "1.0", optional = true}
[tool.poetry.extras]
more = ["d"]
"""
TOOL = "tool[fast] @ git+https://code.example/tool@v2"
CASES = {
    "export": (EXPORT, {}, FROM_EXPORT),
    "no builds": (
        "\n".join("=".join(x.split("=")[:2]) if x[:4] == "  - " else x for x in EXPORT.split("\n")),
        {},
        FROM_EXPORT,
    ),
    "conda list --export": ("\n".join(SPECS + PIPS), {}, FROM_EXPORT),
    "conda list": ("# Name  Version  Build\n" + "\n".join(SPECS + PIPS).replace("=", "   "), {}, FROM_EXPORT),
    "explicit": (
        "@EXPLICIT\nhttps://c.example/noarch/tqdm-4.66.1-pyhd8_0.conda#ab",
        {},
        {"packages": ("tqdm==4.66.1",)},
    ),
    "handwritten": (
        CONDA
        + "- python: 3.10\n- pytorch >= 2.1\n- bioconda::samtools\n- scipy 1.11.*\n- pyg::pytorch-scatter\n- timm",
        {},
        {
            "backend": "conda-pip",
            "python": "3.10",
            "torch": ">=2.1",
            "conda_packages": ("bioconda::samtools", "scipy==1.11.*"),
            "packages": ("torch-scatter", "timm"),
        },
    ),
    "for pip": (CONDA + "- ffmpeg\n- pytables=3.8", {"backend": "pip"}, {"packages": ("tables==3.8.*",)}),
    "cpuonly": (CONDA + "- pytorch\n- cpuonly", {}, {"accelerator": "cpu", "prefer_accelerator": None}),
    "compiler": (CONDA + "- pytorch-cuda=12.4\n- cuda-nvcc", {}, {"toolkit": True, "prefer_accelerator": "cu124"}),
    "pip over conda": (
        CONDA + "- pytorch=1.9\n- scipy\n- pip:\n  - torch==2.0.0\n  - scipy==1.9.0",
        {},
        {"torch": "2.0.0", "conda_packages": (), "packages": ("scipy==1.9.0",)},
    ),
    "old python": (CONDA + "- python=2.7\n- six", {}, {"python": None}),
    "frozen": (
        "six @ file:///build/six_123/work\nnvidia-cuda-runtime-cu12==12.1.105\nnvidia-ml-py==12.5\npywinpty==2.0",
        {},
        {
            "packages": ("six", "nvidia-ml-py==12.5", 'pywinpty==2.0; sys_platform == "win32"'),
            "prefer_accelerator": "cu121",
        },
    ),
    "hashes": ("a==1 \\\n  --hash=sha256:00 \\\n  --hash=sha256:11\n  # via b\n", {}, {"packages": ("a==1",)}),
    "option after": (
        "torch==1.8.1 -f https://download.pytorch.org/whl/cu111/x.html",
        {},
        {"prefer_accelerator": "cu111"},
    ),
    "wheel": (
        "https://w.example/torch-2.0.1%2Bcu117-cp39-cp39-win_amd64.whl\n"
        "https://w.example/flash_attn-2.3.0+cu117torch2.0-cp39-cp39-linux_x86_64.whl",
        {},
        {"torch": "2.0.1", "python": "3.9", "prefer_accelerator": "cu117", "packages": ("flash-attn==2.3.0",)},
    ),
    "git": (
        "-e git://h.example/r@v1#egg=r&subdirectory=s",
        {},
        {"packages": ("r @ git+https://h.example/r@v1#subdirectory=s",)},
    ),
    "python markers": (
        'torch==2.0.1 ; python_version >= "3.9" and python_version < "3.12"',
        {},
        {"torch": "2.0.1", "python": ">=3.9,<3.12", "packages": ()},
    ),
    "cpu on one system": ('torch==2.2.0+cpu; os_name == "nt"', {}, {"accelerator": "auto", "torch": None}),
    "flags": (
        "torch==1.9.0\ntorchvision==0.10.0",
        {"torch": "2.5", "python": "3.11", "as_of": "2025-01-02"},
        {"torch": "2.5", "python": "3.11", "as_of": "2025-01-02", "packages": ("torchvision",)},
    ),
    "uv": (UV, {}, {"packages": (TOOL,), "torch": None, "prefer_accelerator": None}),
    "uv extras": (
        UV,
        {"extras": ["all"], "groups": ["dev"]},
        {"packages": (TOOL, "rich", "ruff"), "torch": "2.5.1", "prefer_accelerator": "cu124"},
    ),
    "poetry": (
        POETRY,
        {"extras": ["more"]},
        {
            "python": ">=3.9,<4",
            "torch": "2.1.2",
            "prefer_accelerator": "cu121",
            "packages": ("a>=0.3.1,<0.4", 'b[x]>=1.2,<1.3; sys_platform == "linux"', "c", "d==1.0"),
        },
    ),
}


@pytest.mark.parametrize(("text", "options", "expected"), CASES.values(), ids=CASES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_is_read_by_its_content(repo, text, options, expected, encoding):
    (repo / "file").write_text(text, encoding, newline="\r\n")
    request = import_file("file", name="x", **options).request
    assert {key: getattr(request, key) for key in expected} == expected


def test_every_line_of_an_export_is_accounted_for(repo):
    (repo / "file").write_text(EXPORT)
    assert set(SPECS) <= {change.line for change in import_file("file").changes}
    assert (repo / "environments/old/envgen.toml").is_file()


def test_torch_in_an_extra_that_is_not_chosen_is_pointed_out(repo, envgen):
    (repo / "file").write_text(UV)
    assert "--extra gpu takes it, and only there is torch==2.5.1" in envgen("import", "file").said().err


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
REFUSED = {
    "line 3": "six\n\nnumpy=1.2\nrich",
    "in a loop": "-r file",
    "not there": "-r other.txt",
    "counting its aliases": BOMB + "dependencies: *a40",
    "levels": "dependencies: &a [*a]",
    "line 2: this is not valid YAML": "dependencies:\n  - a: b: c",
    "line 2: 'a b c d' is not a conda package": "dependencies:\n  - a b c d",
    "no `dependencies`": "name: x",
    "names no packages": "# nothing",
    "10,000 entries": "a\n" * 10_100,
    "4 MiB": "#" * 5_000_000,
    "neither [project]": "[tool.black]\nx = 1",
    "do not define": "[project]\ndependencies = [1]",
    "computes its install_requires": "from setuptools import setup\nsetup(install_requires=read())",
}


@pytest.mark.parametrize("phrase", REFUSED)
def test_bad_input_is_refused(repo, envgen, phrase):
    (repo / "file").write_text(REFUSED[phrase])
    envgen("import", "file", "-n", "x").failed(2, phrase)
    assert not (repo / "environments").exists()
