"""No lock holds wheels that overwrite each other, a missing extra, a silent CPU build, or a switched-off torch."""

import re
import sys

import pytest

from tests.support.binaries import elf
from tests.support.locks import pins
from tests.support.running import A100, ADA, OWN_PYTHON, PASCAL, UV, shell
from tests.support.wheels import LINUX, torch_pair, wheel

LOCK = ("lock", "-n", "env", "--backend", "pip", *OWN_PYTHON)
PLAN = ("plan", "--backend", "pip", "--json")
ON_LINUX = ("--platform", "linux-x86_64")
ON_WINDOWS = ("--platform", "windows-x86_64")
ALL_CARDS = ["6.0", "7.5", "8.0", "9.0", "12.0"]


@pytest.fixture
def jax(cuda):
    """Laid out as the real one: an extra brings a plugin, whose own extra brings NVIDIA's libraries."""
    for version, cudnn in (("0.7.5", "9.1"), ("0.7.9", "9.8")):
        extras = [f'jax-cuda{major}-plugin[with-cuda]=={version}; extra == "cuda{major}"' for major in (12, 13)]
        declared = "".join(f"Provides-Extra: {extra}\n" for extra in ("cpu", "cuda12", "cuda13"))
        wheel(cuda.folder, "jax", version, extras, metadata=declared)
        for major in (12, 13):
            code = elf(ALL_CARDS, cuda=f"{major}.0", loads=["libcudnn.so.9"], rpath=["$ORIGIN/../nvidia/cudnn/lib"])
            requires = [f'nvidia-cudnn-cu{major}>={cudnn}; extra == "with-cuda"']
            files = {f"jax_cuda{major}_plugin/_solver.so": code}
            name = f"jax-cuda{major}-plugin"
            wheel(cuda.folder, name, version, requires, LINUX, files, metadata="Provides-Extra: with-cuda\n")
    return cuda


@pytest.fixture
def onnxruntime(cuda):
    module = "onnxruntime/capi/onnxruntime_pybind11_state.so"
    wheel(cuda.folder, "onnxruntime", "1.30.99", platform=LINUX, files={module: elf()})
    provider = {"onnxruntime/capi/libonnxruntime_providers_cuda.so": elf(ALL_CARDS, cuda="13.0")}
    wheel(cuda.folder, "onnxruntime-gpu", "1.30.99", platform=LINUX, files={module: elf(loads=["gpu"]), **provider})
    wheel(cuda.folder, "faces", "1.0", ["onnxruntime"])
    return cuda


def cudnns(repo):
    return [name for name in pins(repo) if name.startswith("nvidia-cudnn")]


@pytest.mark.parametrize(
    ("package", "machine", "build", "major"),
    [
        ("jax", ADA, "2.16.0+cu132", 13),
        ("jax[cuda12]", ADA, "2.7.1+cu126", 12),
        ("jax", PASCAL, "2.7.1+cu126", 12),
        ("nets", ADA, "2.16.0+cu132", 13),
    ],
)
def test_jax_gets_the_gpu_build_for_torchs_cuda(envgen, jax, repo, package, machine, build, major):
    wheel(jax.folder, "nets", "1.0", ["jax"])
    assert envgen(*LOCK, package, *machine, "--json").build == build
    assert f"jax-cuda{major}-plugin" in pins(repo) and cudnns(repo) == [f"nvidia-cudnn-cu{major}"]


def test_the_pin_that_holds_jax_back_is_named(envgen, jax):
    envgen(*LOCK, "jax", *PASCAL).said("jax is locked at 0.7.5", "this torch pins nvidia-cudnn-cu12==9.5.1")


@pytest.mark.parametrize("arguments", [("jax[cpu]",), ("jax [cpu]",), ("jax", "--on-cpu", "jax")])
def test_jax_stays_on_the_cpu_if_asked(envgen, jax, repo, arguments):
    ran = envgen(*LOCK, *arguments, *ADA).said()
    assert not any("plugin" in name for name in pins(repo)) and "CPU only" not in ran.text


def test_a_jax_from_before_the_extras_is_not_silently_on_the_cpu(envgen, jax):
    wheel(jax.folder, "jax", "0.3.25")
    envgen(*LOCK, "jax==0.3.25", *ADA).said("jax 0.3.25 runs on the CPU only")


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        (("jax[cuda13]", *ON_LINUX, *PASCAL), ["needs CUDA 13", "becomes jax[cuda12]"]),
        (("jax", *ON_WINDOWS, *ADA), ["no GPU build for windows", "WSL 2", "--on-cpu jax"]),
        (("tensorflow", *ON_WINDOWS, *ADA), ["no GPU build for windows"]),
        (("tensorflow", *ON_LINUX, "--gpu", "RTX 5090", "--driver", "595"), ["no kernels that work on the"]),
        (("tensorflow", "--gpu", "GH200", "--driver", "595"), ["no GPU build for linux-aarch64"]),
        (("tensorflow", "--torch", "2.16", *ON_LINUX, *ADA), ["needs CUDA 11 or 12", "2.14.1"]),
        (("torchcodec==0.7.0", "--torch", "2.16", *ON_LINUX, *ADA), ["torch>=2.8,<2.9"]),
    ],
)
def test_refusals_need_no_network(envgen, arguments, phrases):
    envgen("plan", "--backend", "pip", *arguments).failed(3, *phrases)


@pytest.mark.parametrize(
    ("package", "build", "substitutes"),
    [
        ("tensorflow", "2.14.1+cu126", {"tensorflow": "tensorflow[and-cuda]"}),
        ("jax>=0.5", "2.16.0+cu132", {"jax": "jax[cuda13]>=0.5"}),
        ("jax[cuda]", "2.14.1+cu126", {}),
        ("faster-whisper", "2.14.1+cu126", {}),
        ("torchcodec==0.7.0", "2.8.0+cu128", {}),
    ],
)
def test_plan_knows_popular_packages(envgen, package, build, substitutes):
    ran = envgen(*PLAN, package, *ON_LINUX, *ADA)
    assert (ran.build, ran.target["substitutes"]) == (build, substitutes)


def test_a_cpu_gets_twins_and_does_without_the_rest(envgen):
    packages = ["jax[cuda12]>=0.5", "onnxruntime-gpu[cuda]<1.25", "faiss-gpu-cu12==1.9", "flash-attn", "cupy", "tqdm"]
    target = envgen(*PLAN, *packages, *ON_LINUX, "--accelerator", "cpu").target
    assert target["substitutes"] == {
        "jax": "jax>=0.5",
        "onnxruntime-gpu": "onnxruntime<1.25",
        "faiss-gpu-cu12": "faiss-cpu",
        "flash-attn": "",
        "cupy": "",
    }
    assert sum(reason.startswith("On the CPU") for reason in target["reasons"]) == 5


def test_a_cpu_environment_verifies_with_its_twins(envgen, cuda, repo):
    wheel(cuda.folder, "faiss-cpu", "1.0")
    envgen("create", "-n", "env", "--backend", "pip", "faiss-gpu-cu12", "flash-attn").said("flash-attn is left out")
    assert "faiss-cpu" in pins(repo)


def test_a_gpu_never_takes_the_lock_with_the_cpu_builds(envgen, jax, gpu, repo):
    assert envgen(*LOCK, "jax", "--json").build == "2.16.0+cu132"
    assert "jax-cuda13-plugin" not in pins(repo)
    gpu(A100)
    envgen("create", "-n", "env", "--locked").failed(1, "no lock that fits")
    envgen(*LOCK).said()
    assert "jax-cuda13-plugin" in pins(repo)
    # The directory now serves both machines, and a new request must not turn it back.
    envgen(*LOCK, "six").said()
    assert "jax-cuda13-plugin" in pins(repo)


@pytest.mark.parametrize("packages", [("faces", "onnxruntime-gpu"), ("onnxruntime", "onnxruntime-gpu")])
def test_the_gpu_wheel_is_kept_of_two_with_the_same_files(envgen, onnxruntime, repo, packages):
    target = envgen(*LOCK, *packages, *ADA, "--json").target
    assert "onnxruntime-gpu" in pins(repo) and "onnxruntime" not in pins(repo)
    assert target["substitutes"] == {"onnxruntime": "onnxruntime-gpu"}


@pytest.mark.parametrize(
    ("packages", "kept"),
    [(("vision-headless", "app"), "vision-headless"), (("vision", "needs-contrib"), "vision-contrib")],
)
def test_else_the_one_with_more_modules_or_the_requested_one(envgen, cuda, gpu, repo, packages, kept):
    for name, more in (("vision", {}), ("vision-headless", {}), ("vision-contrib", {"cv/aruco/__init__.pyi": ""})):
        files = {"cv/__init__.py": "", "cv/cv.abi3.so": elf(loads=[name]), **more}
        wheel(cuda.folder, name, "1.0", platform=LINUX, files=files, own_module=False)
    wheel(cuda.folder, "app", "1.0", ["vision"])
    wheel(cuda.folder, "needs-contrib", "1.0", ["vision-contrib"])
    gpu(A100)
    envgen("create", "-n", "env", "--backend", "pip", *packages).said("would overwrite cv/cv.abi3.so")
    assert [name for name in pins(repo) if name.startswith("vision")] == [kept]
    assert "error" not in envgen("doctor", "-n", "env", "--json").findings.values()


def test_wheels_with_an_identical_library_both_stay(envgen, cuda, repo):
    for name in ("one", "two"):
        wheel(cuda.folder, name, "1.0", platform=LINUX, files={"libs/libgomp.so.1": elf()})
    envgen(*LOCK, "one", "two", *ADA).said()
    assert {"one", "two"} <= pins(repo).keys()


@pytest.mark.parametrize("ranges", [True, False])
def test_an_optional_library_for_another_cuda_gives_way_to_torchs(envgen, cuda, repo, ranges):
    cuda.ranges = ranges
    wheel(cuda.folder, "boost", "1.0", ["nvidia-nccl-cu12"])
    assert envgen(*LOCK, "boost", *ADA, "--json").build == "2.16.0+cu132"
    assert "nvidia-nccl-cu13" in pins(repo) and "nvidia-nccl-cu12" not in pins(repo)


@pytest.mark.parametrize("package", ["nvidia-nccl-cu12", "paddle"])
def test_a_needed_one_chooses_torch_or_is_refused(envgen, cuda, repo, package):
    wheel(cuda.folder, "paddle", "1.0", ["nvidia-cudnn-cu12"])
    envgen(*LOCK, package, "--accelerator", "cu132", *ADA).failed(3, "needs a torch for CUDA 12")
    assert envgen(*LOCK, package, *ADA, "--json").build == "2.7.1+cu126"


def test_a_requested_extra_must_exist(envgen, cuda, repo):
    wheel(cuda.folder, "tool", "1.0", ['six; extra == "all"'], metadata="Provides-Extra: all\n")
    wheel(cuda.folder, "tool", "2.0", metadata="Provides-Extra: Fast_Mode\n")
    envgen(*LOCK, "tool[fats]", *ADA).failed(5, "no extra named fats", "fast-mode")
    envgen(*LOCK, "tool[all]", *ADA).said("tool<=1.0 is added")
    assert "six" in pins(repo)


def test_the_solver_may_not_go_back_to_before_an_extra(envgen, cuda):
    wheel(cuda.folder, "tool", "1.0")
    wheel(cuda.folder, "tool", "2.0", ['absent; extra == "gpu"'], metadata="Provides-Extra: gpu\n")
    envgen(*LOCK, "tool[gpu]", *ADA).failed(5, "tool 2.0 has it, but cannot be solved")


@pytest.mark.parametrize("package", ["models", "app"])
def test_a_lower_bound_under_the_torch_extra_holds(envgen, cuda, repo, package):
    wheel(cuda.folder, "models", "4.0", ['torch>=2.2; extra == "torch"', 'torch>=9; extra == "test"'])
    wheel(cuda.folder, "models", "5.0", ["torch>=2.8; extra == 'torch'"])
    wheel(cuda.folder, "app", "1.0", ["models"])
    envgen(*LOCK, package, "--torch", "2.7", *ADA).said()
    assert pins(repo)["models"] == "4.0"


def test_an_upper_bound_there_chooses_torch_or_is_warned_of(envgen, cuda):
    wheel(cuda.folder, "models", "4.0", ['torch>=2.2,<2.8; extra == "torch"'])
    assert envgen(*LOCK, "models", *ADA, "--json").build == "2.7.1+cu126"
    envgen(*LOCK, "--torch", "2.16", *ADA).said("models 4.0 says that it is for torch")


def test_undeclared_pairings_hold_for_dependencies(envgen, cuda, repo):
    for name, version in (("torchcodec", "0.5"), ("torchcodec", "0.11"), ("pyarrow", "25.0"), ("pyarrow", "27.0")):
        wheel(cuda.folder, name, version)
    wheel(cuda.folder, "app", "1.0", ["torchcodec", "pyarrow"])
    envgen(*LOCK, "app", "numpy<2", "--torch", "2.7", *ADA).said()
    assert (pins(repo)["torchcodec"], pins(repo)["pyarrow"]) == ("0.5", "25.0")


@pytest.mark.parametrize("name", ["jax>1", "./jax", "-e"])
def test_on_cpu_takes_only_names(envgen, name):
    envgen("plan", "--backend", "pip", f"--on-cpu={name}", *ON_LINUX, *ADA).failed(2)


def test_on_cpu_keeps_a_package_that_a_cpu_would_do_without(envgen, cuda, repo):
    wheel(cuda.folder, "vllm", "1.0")
    envgen(*LOCK, "vllm", "--on-cpu", "vllm").said()
    assert "vllm" in pins(repo)


@pytest.mark.parametrize("path", ["libs/libomp.so", "libomp.so"])
def test_unrelated_wheels_that_share_a_library_both_stay_with_a_warning(envgen, cuda, repo, path):
    for name in ("one", "two"):
        wheel(cuda.folder, name, "1.0", platform=LINUX, files={path: elf(loads=[name])})
    envgen(*LOCK, "one", "two", *ADA).said(f"one and two have different files at {path}")
    assert {"one", "two"} <= pins(repo).keys()


def test_one_of_two_builds_of_a_top_level_module_is_left_out(envgen, cuda, repo):
    for name in ("one", "two"):
        wheel(cuda.folder, name, "1.0", platform=LINUX, files={"m.abi3.so": elf(loads=[name])}, own_module=False)
    envgen(*LOCK, "one", "two", *ADA).said("two is left out")


def test_a_uv_project_gets_the_cures_too(envgen, onnxruntime, jax, repo):
    files = {"engine/_C.so": elf(ALL_CARDS, loads=["libcublas.so.12"])}
    wheel(jax.folder, "engine", "1.0", platform=LINUX, files=files)
    wheel(jax.folder, "nets", "1.0", ["jax"])
    packages = ["faces", "onnxruntime-gpu", "engine", "nets"]
    envgen(*LOCK, *packages, "--torch", "2.16", *ADA).said()
    envgen("export", "pylock").said("leaves out preload.py", "loadable for engine")

    file = repo / "pyproject.toml"
    head = f'[project]\nname = "x"\nversion = "0"\nrequires-python = ">=3.10"\ndependencies = {["torch", *packages]}\n'
    file.write_text(head + '[tool.uv]\noverride-dependencies = ["six<9"]\n')
    envgen("export", "uv", "-o", ".").said("leaves out preload.py", 'Add "jax[cuda13]; sys', '"nvidia-cublas-cu12; sys')
    file.write_text(file.read_text().replace("'torch'", "'torch', 'jax[cuda13]', 'nvidia-cublas-cu12'"))
    once = file.read_text()
    assert "Add " not in envgen("export", "uv", "-o", ".").said().err and file.read_text() == once
    solved = shell(f"{UV} sync --dry-run --default-index {jax.url} -p {sys.executable}").said().err
    assert set(re.findall(r"^ \+ ([\w-]+)==", solved, re.MULTILINE)) == pins(repo).keys() - {
        "pip",
        "torchvision",
        "numpy",
    }

    request = repo / "environments" / "env" / "envgen.toml"
    request.write_text(request.read_text().replace('"faces",', ""))
    envgen("lock", *ADA).said()
    envgen("export", "uv", "-o", ".").said()
    assert "onnxruntime;" not in file.read_text() and "six<9" in file.read_text()


@pytest.mark.parametrize(("own", "other"), [("triton", "pytorch-triton"), ("pytorch-triton", "triton")])
def test_torchs_own_dependency_is_not_overwritten(envgen, pypi, repo, own, other):
    for name in (own, other):
        files = {"triton/__init__.py": "", "triton/_C/libtriton.so": elf(loads=[name])}
        wheel(pypi.folder, name, "3.0", platform=LINUX, files=files, own_module=False)
    torch_pair(pypi.folder, "2.16.0", "0.29.2", "cu132", tagged=False, requires=[own])
    wheel(pypi.folder, "app", "1.0", [other])
    envgen(*LOCK, "app", *ADA).said(f"{other} is left out")
    assert own in pins(repo) and other not in pins(repo)


def test_plan_refuses_a_measured_package_only_if_no_other_release_is_allowed(envgen):
    arguments = (*PLAN, *ON_LINUX, "--gpu", "V100", "--driver", "580.65")
    warnings = envgen(*arguments, "vllm").target["warnings"]
    assert any("vllm 0.36.0" in warning and "looks for another release" in warning for warning in warnings)
    envgen(*arguments, "xgboost==3.5.0").failed(3)
    assert envgen(*arguments, "cupy-cuda13x==14.2.0").target["accelerator"] == "cu126"
