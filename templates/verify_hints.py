"""The likely cause of a failed check, and what to try next."""

import importlib.util
import re
import sys
from pathlib import Path
from typing import Optional

from verify_base import Reason
from verify_packages import MISSING_LIBRARY

REPLAN = "Run `envgen plan --all` on this machine to see which builds run, then `envgen update`."
REBUILD = "Run `envgen create`. If that does not help, uv's cache may be damaged: set UV_CACHE_DIR to a new directory."
SHADOWED = "A system CUDA or cuDNN may be shadowing torch's own: try again with LD_LIBRARY_PATH unset."
SWAPPED = "A package is not the locked one; a later install may have swapped it. " + REBUILD

# The four tables are consulted in this order. These checks get the same hint whatever went wrong.
FIXED_HINTS = {
    "smoke": "That is the command given with --smoke. Run it with `envgen run` to see all that it prints.",
    "toolkit": "nvcc needs a C++ compiler that its CUDA supports: g++, or Visual Studio's on "
    "Windows. Install one, or on Linux use --backend conda-pip, which brings its own.",
}
HINTS_BY_REASON = {
    Reason.TIMEOUT: "The driver, the GPU or the file system is stuck. Run `nvidia-smi`, then retry.",
    Reason.NO_CUDNN: SHADOWED,
    Reason.NO_AMD_GPU: "It needs the amdgpu driver, and access to /dev/kfd and /dev/dri. Run `envgen doctor`.",
    Reason.NO_INTEL_GPU: "It needs Intel's Level Zero driver, and access to /dev/dri. Run `envgen doctor`.",
}
# The first pattern that the error's text matches wins.
HINTS_BY_ERROR = {
    r"HIP error|hipError|miopen": "This ROCm build may not support the card. " + REPLAN,
    r"no kernel image|invalid device function": "The build has no kernels for this GPU. " + REPLAN,
    r"driver.*too old|insufficient.*driver|driver version is insuff": ("The driver is too old. " + REPLAN),
    r"libcuda\.so: cannot open": (
        "The driver's library is not found as libcuda.so. Put a link of that name to libcuda.so.1 "
        "(see `ldconfig -p`) into a directory, and add that directory to LD_LIBRARY_PATH."
    ),
    r"failed to open libnvrtc|libnvrtc\S*: cannot open": ("A library of NVRTC is missing. " + REBUILD),
    r"nvrtc|gpu-architecture|unsupported toolchain": ("The build's CUDA does not know this GPU or driver. " + REPLAN),
    r"executable stack|GLIBC_": "The build does not suit this system's glibc. " + REPLAN,
}
HINTS_BY_CHECK = {
    "gpu": "CUDA cannot reach a GPU that the driver lists. Run `nvidia-smi`; after a driver update "
    "or a suspend, reboot; in a container, pass --gpus all; with MIG on, create an instance.",
    "build": SWAPPED,
    "companions": SWAPPED,
    "nms": SWAPPED,
    "numpy": "This torch cannot use the installed NumPy. " + REBUILD,
}

BUILT_FOR_OTHER_TORCH = r"undefined symbol: _ZN\w*(torch|c10|2at|caffe2)|lib(torch|c10)\w*\.so: cannot"
NO_KERNELS = r"no kernel image|invalid device function|only supports|No operator found"
NO_CUDA = r"not compiled with|is not enabled|implementation for device|CUDAExecutionProvider"
# How the loader, CTranslate2 and cuDNN say that one of NVIDIA's libraries is missing.
MISSING_NVIDIA_LIBRARY = (
    r"(lib(?:cu(?!rl|ps|da\.)|nv(?!idia-)|nccl|npp)[\w.]+): cannot open shared"
    r"|Library (\S+) is not found or cannot|Unable to load any of \{(libcudnn[\w.]+)"
)
# What makes a package use the GPU, where a pin is not the remedy.
FALLBACK_HINTS = {
    "jax": "JAX needs its CUDA plugin, and NVIDIA's libraries for it. `envgen update` locks them.",
    "tensorflow": "TensorFlow needs NVIDIA's libraries for its own CUDA. `envgen update` locks them.",
    "ctranslate2": "Its CUDA may be too new for the driver. Pin another release of ctranslate2.",
    "onnxruntime-gpu": "The package onnxruntime may have overwritten its files, or it is built for another CUDA. "
    "Run `envgen doctor`.",
}
# Debian's and Red Hat's packages for the libraries that wheels most often expect of the system.
SYSTEM_LIBRARIES = {
    "libGL": ("libgl1", "mesa-libGL"),
    "libEGL": ("libegl1", "mesa-libEGL"),
    "libglib-2.0": ("libglib2.0-0", "glib2"),
    "libgthread-2.0": ("libglib2.0-0", "glib2"),
    "libSM": ("libsm6", "libSM"),
    "libX11": ("libx11-6", "libX11"),
    "libXext": ("libxext6", "libXext"),
    "libXrender": ("libxrender1", "libXrender"),
    "libxcb": ("libxcb1", "libxcb"),
    "libgomp": ("libgomp1", "libgomp"),
    "libsndfile": ("libsndfile1", "libsndfile"),
}


def hint_for(name: str, reason: Optional[str], error_text: str) -> str:
    """Return the hint for the failed check `name`."""
    package = name.partition(":")[2]
    if name.startswith("imports:"):
        advice = " If the project does not need that import, remove it from `imports` in envgen.toml."
        return package_hint(package, reason, error_text) + advice
    if package:
        return package_hint(package, reason, error_text)
    if name in FIXED_HINTS:
        return FIXED_HINTS[name]
    if reason in HINTS_BY_REASON:
        return HINTS_BY_REASON[reason]
    for pattern, hint in HINTS_BY_ERROR.items():
        if re.search(pattern, error_text, re.IGNORECASE):
            return hint
    if name in HINTS_BY_CHECK:
        return HINTS_BY_CHECK[name]
    if re.search(r"cudnn|cublas|undefined symbol", error_text, re.IGNORECASE):
        return SHADOWED
    if name == "import":
        return "The installation is incomplete or damaged. " + REBUILD
    return "The GPU, its driver or the installation is faulty. Run `nvidia-smi -q` and `envgen verify` again."


def package_hint(name: str, reason: Optional[str], error_text: str) -> str:
    """Return the hint for a package of the user's that failed to import, or to run its kernel."""
    if reason == Reason.NOT_INSTALLED:
        return "It was removed from the environment. Run `envgen create`."
    if reason == Reason.NO_ATTENTION_KERNELS:
        return "From 0.0.36 on, its kernels are in mslk, which only PyTorch's index has. Or pin 'xformers<0.0.36'."
    if reason == Reason.NO_FFMPEG:
        return ffmpeg_hint()
    if reason == Reason.TORCH_DISABLED:
        return f"This torch is too old for it. Choose a newer one with --torch, or {pin_advice(name)}"
    pin = pin_advice(name)
    if re.search(BUILT_FOR_OTHER_TORCH, error_text):
        return f"{name} was compiled for another torch. Choose that one with --torch, or {pin}"
    nvidia_library = re.search(MISSING_NVIDIA_LIBRARY, error_text)
    if nvidia_library:
        return nvidia_library_hint(name, "".join(nvidia_library.groups("")))
    library = re.search(MISSING_LIBRARY, error_text)
    if library:
        return missing_library_hint(name, library.group(1), error_text)
    if re.search(NO_KERNELS, error_text):
        return f"This {name} has no kernels for this GPU. Drop it, or {pin}"
    if reason == Reason.CPU_FALLBACK and name in FALLBACK_HINTS:
        return f"{FALLBACK_HINTS[name]} To leave it on the CPU, pass --on-cpu {name}."
    if reason == Reason.CPU_FALLBACK or re.search(NO_CUDA, error_text, re.IGNORECASE):
        cause = "it is a CPU build, or one for another CUDA"
        return f"This {name} cannot use CUDA: {cause}. Drop it, or {pin}"

    hint = (
        f"{name} may not suit the versions around it. Pass --as-of DATE, with a day on which it "
        "worked, or pin it or the package that the error names."
    )
    module = re.search(r"No module named '(\w+)'", error_text)
    if not module:
        return hint
    needed = "the package that has " + module.group(1)
    if module.group(1) == "pkg_resources":
        needed = "'setuptools<81'"
    return f"Add {needed} to the request. Or else: {hint}"


def pin_advice(name: str) -> str:
    return f"pin another release, as in `envgen create '{name}<VERSION'`."


def nvidia_library_hint(name: str, library: str) -> str:
    preload = Path(sys.argv[0]).with_name("preload.py")
    if preload.exists() and not importlib.util.find_spec("_envgen_preload"):
        return f"{name} does not find {library} by itself. Run `python {preload}` once, with this Python."
    return (
        f"{name} does not find {library}: it may be compiled for another CUDA. `envgen update` locks the "
        f"libraries that it needs. Or choose its CUDA with --accelerator, or {pin_advice(name)}"
    )


def ffmpeg_hint() -> str:
    """Return how to get an FFmpeg for torchcodec, which has a library for each major version that it can load."""
    spec = importlib.util.find_spec("torchcodec")
    libraries = Path(spec.origin).parent.glob("libtorchcodec*") if spec and spec.origin else ()
    majors = [int(major) for path in libraries for major in re.findall(r"(\d+)\.\w+$", path.name)]
    need = "torchcodec needs FFmpeg's shared libraries"
    package = "ffmpeg"
    if majors:
        need += f", of a version from {min(majors)} to {max(majors)}"
        package = f'"ffmpeg<{max(majors) + 1}"'
    if Path(sys.prefix, "conda-meta").is_dir():
        return f"{need}. Run `envgen add --conda {package}`."
    remedies = {"darwin": "Run `brew install ffmpeg`", "win32": "Put a shared build of FFmpeg on PATH"}
    remedy = remedies.get(sys.platform, "Run `apt install ffmpeg` or `dnf install ffmpeg-free`")
    return f"{need}. {remedy}, or use --backend conda-pip, which brings them."


def missing_library_hint(name: str, library: str, error_text: str) -> str:
    if re.match(r"libcuda\.|libnvidia-", library):
        return f"The driver's {library} is not found. In a container, pass --gpus all."

    remedy = "Install the system's package that has it, or add one to conda-packages."
    system_packages = SYSTEM_LIBRARIES.get(library.partition(".so")[0])
    if system_packages:
        debian, red_hat = system_packages
        remedy = f"Install it: `apt install {debian}` or `dnf install {red_hat}`."
        if "opencv" in name or "cv2" in error_text or library.startswith("libGL."):
            remedy += " If it is OpenCV that needs it, opencv-python-headless does without."
    return f"{name} needs the system library {library}. {remedy}"
