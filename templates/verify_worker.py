"""The worker process, which runs the checks in order."""

import argparse
import json
import os
import re
import sys
import warnings
from functools import partial
from typing import Any, Dict, List, Optional

from verify_base import PLANNED, VAGUE_ERRORS, CheckError, check_import, torch
from verify_checks import DEVICE_CHECKS, ENVIRONMENT_CHECKS, Check
from verify_devices import device_api, find_gpus, out_of_memory_error
from verify_kernels import kernel_module, run_kernel
from verify_metadata import Distributions, Package, installed_distributions, installed_name, is_among, is_left_on_cpu
from verify_modules import modules_of
from verify_packages import import_for_project, import_modules
from verify_results import make_result, result_of_error
from verify_toolkit import check_extension, check_toolkit

# Starts each line that is a message to the supervisor. Libraries print to the same pipe.
MESSAGE_PREFIX = "@verify "


class Channel:
    """A worker's way to its supervisor."""

    def __init__(self) -> None:
        # Some packages replace sys.stdout as they are imported.
        self.file = os.fdopen(os.dup(1), "w")

    def send(self, message: Dict[str, Any]) -> None:
        print("\n" + MESSAGE_PREFIX + json.dumps(message), file=self.file, flush=True)


class Worker:
    """Runs the checks that earlier workers have not done.

    It sends a check's name and device before it starts, then its result, and at the end `finished`.
    """

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.done = {(name, device): status for name, device, status in json.loads(options.worker)}
        self.gpus: List[str] = []
        self.channel = Channel()

    def run(self) -> None:
        warnings.simplefilter("ignore")
        # Some packages read the command line as they are imported.
        del sys.argv[1:]
        if self.options.only is not None:
            distributions = installed_distributions()
            for package in PLANNED["packages"]:
                if is_among(package, self.options.only, distributions):
                    self.check_package(package, distributions)
        elif self.run_check("import", None, check_import):
            self.check_torch()
            # Last, so that what a package does to torch or to the GPU is not taken for torch's fault.
            distributions = installed_distributions()
            for package in PLANNED["packages"]:
                self.check_package(package, distributions)
            self.check_project_imports()
        self.channel.send(dict(finished=True))

    def check_torch(self) -> None:
        self.run_pending(ENVIRONMENT_CHECKS, None)
        if PLANNED["toolkit"]:
            self.run_pending([check_toolkit], None)
        self.run_pending(DEVICE_CHECKS, "cpu")
        self.run_check("gpu", None, self.check_gpu)
        for gpu in self.gpus:
            self.run_pending(DEVICE_CHECKS, gpu)
            if PLANNED["toolkit"]:
                self.run_pending([check_extension], gpu)

    def check_gpu(self, device: str) -> str:
        self.gpus = find_gpus(self.options)
        return f"torch sees {len(self.gpus)} GPU(s)"

    def check_package(self, package: Package, distributions: Distributions) -> None:
        """Import a package, and run its kernel on each NVIDIA GPU if it has one."""
        installed = installed_name(package, distributions)
        name = package["name"]
        if installed and package.get("origin"):
            name = installed
        is_on_cpu = is_left_on_cpu(package) or installed in PLANNED["on_cpu"]
        has_nvidia_gpu = bool(self.gpus and PLANNED["cuda"]) and not is_on_cpu

        def import_package(device: str) -> str:
            # The user's own directory is to stay as it is.
            sys.dont_write_bytecode = bool(package.get("origin") or sys.flags.dont_write_bytecode)
            return import_modules(modules_of(package, installed, distributions), has_nvidia_gpu)

        earlier_status = self.done.get(("package:" + name, None))
        if earlier_status:
            is_imported = earlier_status == "passed"
        else:
            is_imported = self.run_check("package:" + name, None, import_package)
        if not (is_imported and has_nvidia_gpu):
            return

        module = kernel_module(modules_of(package, installed, distributions))
        for gpu in self.gpus:
            if module and ("kernel:" + name, gpu) not in self.done:
                self.run_check("kernel:" + name, gpu, partial(run_kernel, module))

    def check_project_imports(self) -> None:
        has_nvidia_gpu = bool(self.gpus and PLANNED["cuda"])
        by_module: Dict[str, List[str]] = {}
        for name in PLANNED["imports"]:
            by_module.setdefault(name.partition(".")[0], []).append(name)
        for module, names in by_module.items():
            if ("imports:" + module, None) not in self.done:
                self.run_check("imports:" + module, None, partial(import_for_project, names, has_nvidia_gpu))

    def run_pending(self, checks: List[Check], device: Optional[str]) -> None:
        for check in checks:
            name = check.__name__[len("check_") :]
            if (name, device) not in self.done:
                self.run_check(name, device, check)

    def run_check(self, name: str, device: Optional[str], check: Check) -> bool:
        """Run one check, send its result, and return whether it passed."""
        self.channel.send(dict(name=name, device=device))
        try:
            if torch is not None:
                torch.manual_seed(0)
            if device and ":" in device:
                device_api(device).set_device(device)
            result = make_result(name, device, "passed", check(device or "cpu"))
        except Exception as error:
            result = result_of_error(name, device, underlying_error(error, device))
        self.channel.send(result)
        return bool(result["status"] == "passed")


def underlying_error(error: Exception, device: Optional[str]) -> Exception:
    """Return the lack of memory behind a vague error of cuBLAS or cuDNN, or else the error itself."""
    text = error.error_text if isinstance(error, CheckError) else str(error)
    if device not in (None, "cpu") and re.search(VAGUE_ERRORS, text):
        return out_of_memory_error(device) or error
    return error
