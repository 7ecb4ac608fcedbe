"""Conda's libstdc++ is loaded before a wheel of torch, where the system's is older."""

import subprocess

import pytest

from envgen.backends.wheels.preload import cxx_runtime, install_hook
from tests.support.patients import SampleEnvironment, library, write

pytestmark = pytest.mark.linux


@pytest.mark.parametrize(("of_system", "is_loaded"), [(30, True), (34, False), (35, False)])
def test_only_a_newer_one_is_loaded(tmp_path, envgen, nvml_library, of_system, is_loaded):
    if nvml_library is None:
        pytest.skip("needs a C compiler")
    env = SampleEnvironment(tmp_path / "env", envgen)
    own = library(env.prefix / "lib/libstdc++.so.6.0.34")
    write(tmp_path / f"root/usr/lib/x86_64-linux-gnu/libstdc++.so.6.0.{of_system}")
    write(env.site / "torch.py")
    install_hook(cxx_runtime(env.prefix), [env.site])
    loaded = subprocess.check_output(
        [env.python, "-c", "import torch; print(open('/proc/self/maps').read())"], text=True
    )
    assert (str(own) in loaded) == is_loaded
