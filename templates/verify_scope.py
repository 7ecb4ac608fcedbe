"""With --only, the packages that have changed are imported without torch, unless one of them computes."""

from contextlib import suppress
from typing import List

from verify_base import PLANNED, CheckError
from verify_kernels import kernel_module
from verify_metadata import installed_distributions, installed_name, is_among
from verify_modules import modules_of
from verify_uses import installed_uses


def any_computes(names: List[str]) -> bool:
    """Return whether one of the named packages has a check beyond its import, which needs torch to find the GPUs."""
    distributions = installed_distributions()
    if any(use.distribution in names or use.name in names for use in installed_uses(distributions).values()):
        return True
    for package in PLANNED["packages"]:
        with suppress(CheckError):
            installed = installed_name(package, distributions)
            if is_among(package, names, distributions) and kernel_module(modules_of(package, installed, distributions)):
                return True
    return False
