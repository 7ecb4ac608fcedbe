"""Deciding which installed packages are put to use, each in its own process, and on which devices."""

import re
from typing import Callable, Dict, List, Optional

from verify_base import PLANNED, CheckError, Inconclusive, Mismatch, summarize
from verify_ctranslate2 import load_cublas_of_ctranslate2, use_ctranslate2
from verify_frameworks import use_bitsandbytes, use_cupy, use_jax, use_tensorflow, use_transformers
from verify_media import use_torchcodec
from verify_metadata import Distributions, installed_name, is_left_on_cpu
from verify_onnx import use_onnxruntime
from verify_packages import chained_messages, import_modules, torchcodec_error

USES: Dict[str, Callable[[str], str]] = {
    "jax": use_jax,
    "tensorflow": use_tensorflow,
    "ctranslate2": use_ctranslate2,
    "onnxruntime": use_onnxruntime,
    "cupy": use_cupy,
    "bitsandbytes": use_bitsandbytes,
    "transformers": use_transformers,
    "torchcodec": use_torchcodec,
}
# Patterns for the distributions that provide a module, where it has several. The first that is installed counts.
PROVIDERS = {
    "tensorflow": ["tensorflow(-gpu)?|tf-nightly", "(tensorflow|tf-nightly)-(cpu|macos|rocm)"],
    "onnxruntime": ["onnxruntime-gpu", "onnxruntime(-directml|-openvino|-rocm|-migraphx)?"],
    "cupy": [r"cupy(-cuda\d+x?)?"],
}
# Distributions that are not meant to use an NVIDIA GPU. Decoding on one is an option of torchcodec's.
CPU_DISTRIBUTIONS = r".*-(cpu|macos|rocm)|onnxruntime(?!-gpu).*|torchcodec"
# Distributions that nobody installs for the CPU.
GPU_DISTRIBUTIONS = r"onnxruntime-gpu|cupy.*"
# An installed distribution that shows that the module is meant to use the GPU, even if nobody asked for it.
GPU_EVIDENCE = {"jax": r"jax-cuda\d+-plugin", "onnxruntime": "onnxruntime-gpu", "bitsandbytes": "bitsandbytes"}


class Use:
    """The check `kernel:NAME` of one installed package."""

    def __init__(self, module: str, distribution: str, distributions: Distributions) -> None:
        self.module = module
        self.distribution = distribution
        requested = {installed_name(package, distributions): package for package in PLANNED["packages"]}
        own = requested.get(distribution)
        # The same name as in its check `package:NAME`.
        self.name: str = own["name"] if own and not own.get("origin") else distribution

        # The requested packages that it is, or whose GPU work it does.
        engines = PLANNED["engines"]
        users = [package for name, package in requested.items() if distribution in (name, engines.get(name))]
        gpu_users = [package for package in users if not is_left_on_cpu(package)]
        self.is_required = bool(users)

        is_on_cpu = bool(users and not gpu_users) or not {module, distribution}.isdisjoint(PLANNED["on_cpu"])
        self.tries_gpu = not is_on_cpu and not re.fullmatch(CPU_DISTRIBUTIONS, distribution)
        is_gpu_build = module in GPU_EVIDENCE and bool(first_match([GPU_EVIDENCE[module]], distributions))
        # Whether it may be a CPU build that some other package brought.
        self.may_lack_gpu = not self.is_required and not is_gpu_build

        is_wheel = any(not package.get("conda") for package in gpu_users)
        is_locked_for_gpu = PLANNED["wheels_use_cuda"] and is_wheel
        # Whether the lock was made so that it uses the GPU.
        self.needs_gpu = self.tries_gpu and bool(is_locked_for_gpu or re.fullmatch(GPU_DISTRIBUTIONS, distribution))

    def run(self, device: str) -> str:
        try:
            import_modules([self.module], has_gpu=device != "cpu")
            detail = USES[self.module](device)
        except CheckError:
            raise
        except Exception as error:
            raise explained_error(error) from None
        # Of a lock for a GPU, this much can be shown on a machine that has none.
        if self.module == "ctranslate2" and device == "cpu" and self.needs_gpu:
            detail += ", and " + load_cublas_of_ctranslate2()
        return detail


def explained_error(error: Exception) -> Exception:
    """Return the error to report for one that a package has raised."""
    chain = chained_messages(error)
    summary = summarize(error)
    # A release with another API is not broken. ctypes reports a missing symbol as an AttributeError too.
    if isinstance(error, (AttributeError, TypeError)) and "undefined symbol" not in chain:
        return Inconclusive("it could not be tried: " + summary, error_text=summary)
    cause = error.__cause__
    if cause and summarize(cause) not in summary:
        summary += f" ({summarize(cause)})"
    return torchcodec_error(chain) or Mismatch(summary, error_text=summary)


def first_match(patterns: List[str], distributions: Distributions) -> Optional[str]:
    for pattern in patterns:
        for name in sorted(distributions):
            if re.fullmatch(pattern, name):
                return name
    return None


def installed_uses(distributions: Distributions) -> Dict[str, Use]:
    """Return the check of each installed package that has one, by module."""
    uses = {}
    for module in USES:
        distribution = first_match(PROVIDERS.get(module, [module]), distributions)
        if distribution:
            uses[module] = Use(module, distribution, distributions)
    return uses
