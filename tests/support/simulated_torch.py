"""Becomes `torch/__init__.py` in the small wheels: tensors of one number, on as many GPUs as asked for.

SIMULATED_GPUS is their count. SIMULATED_FAULT is `operation@device:what`, several joined by `;`, where
`what` is `wrong`, `crash`, `hang` or the text of a RuntimeError. SIMULATED_CARDS is NVML's count of whole cards, which
torch.cuda.device_count() returns, where MIG makes it differ. SIMULATED_LOADS is `operation:library`, for a library that
the operation opens on a GPU: without it `init` finds no driver, and anything else aborts as cuDNN 8 does.
SIMULATED_HANG_SIGNAL is a file to create when a hang begins.
"""

import ctypes
import math
import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

from torch import version

__version__ = version.__version__
float64 = "float64"


def _loads_library(operation):
    needed_by, _, library = os.environ.get("SIMULATED_LOADS", "").partition(":")
    try:
        return needed_by != operation or bool(ctypes.CDLL(library))
    except OSError as error:
        if operation == "init":
            return False
        os.write(1, f"Could not load library libcudnn_cnn_infer.so.8. Error: {error}\n".encode())
        os.write(1, b"Please make sure libcudnn_cnn_infer.so.8 is in your library path!\n")
        os.abort()


def _faulty(operation, device):
    if device.startswith("cuda"):
        _loads_library(operation)
    for fault in os.environ.get("SIMULATED_FAULT", "").split(";"):
        if fault.startswith(f"{operation}@{device}:"):
            what = fault[len(f"{operation}@{device}:") :]
            if what == "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            if what == "hang":
                Path(os.environ.get("SIMULATED_HANG_SIGNAL", os.devnull)).write_bytes(b"")
                time.sleep(120)
            if what != "wrong":
                raise RuntimeError(what)
            return True
    return False


class Tensor:
    def __init__(self, value, device="cpu", kind="float32"):
        self.value, self.device, self.kind = value, device, kind

    def _apply(self, operation, value):
        operation = "half" if self.kind == "half" else operation
        wrong = self.kind != float64 and _faulty(operation, self.device)
        return Tensor(value + wrong, self.device, self.kind)

    def __getattr__(self, name):
        if name in ("clone", "detach", "requires_grad_", "pin_memory", "backward", "sum", "max", "numpy"):
            return lambda *_, **__: self
        if name in ("byte", "view", "transpose", "matmul", "softmax", "mean", "rsqrt", "unsqueeze", "narrow"):
            return lambda *_, **__: self
        if name in ("sin", "erfinv", "prod", "abs"):
            return lambda *_: self._apply(name, abs(math.sin(self.value)))
        if name in ("float", "half", "double"):
            return lambda: Tensor(self.value, self.device, float64 if name == "double" else name)
        raise AttributeError(name)

    def __add__(self, other):
        return self._apply("add", self.value + float(other))

    def __sub__(self, other):
        return Tensor(self.value - float(other), self.device, self.kind)

    def __mul__(self, other):
        return self._apply("mul", self.value * float(other))

    def __truediv__(self, other):
        return Tensor(self.value / float(other))

    def __float__(self):
        return float(self.value)

    item = __float__
    grad = property(lambda self: self._apply("grad", 1.0))

    def to(self, device):
        return Tensor(self.value, device, self.kind)

    def cpu(self):
        return self.to("cpu")

    def copy_(self, source):
        self.value = source.value + _faulty("copy", self.device)

    def tolist(self):
        return [self.value * index for index in range(4)]


def rand(*shape, dtype="float32"):
    return Tensor(0.8, kind=dtype)


def zeros(count, device="cpu"):
    _faulty("zeros", device)
    return Tensor(0.0, device)


def tensor(values):
    return Tensor(1.0)


def mm(a, b):
    return a._apply("mm", a.value * b.value)


def tanh(a):
    return a._apply("tanh", math.tanh(a.value))


def equal(a, b):
    return a.value == b.value


class _Model:
    """Also its own optimiser: each step halves the loss."""

    loss = 1.0

    def __init__(self, *layers):
        pass

    def to(self, device):
        self.device = device
        return self

    def __call__(self, inputs):
        return Tensor(self.loss)

    def parameters(self):
        return self

    def zero_grad(self):
        pass

    def step(self):
        self.loss /= 1 if _faulty("step", self.device) else 2


def _count(tags=("+cu", "+rocm")):
    if not _loads_library("init"):
        return 0
    return int(os.environ.get("SIMULATED_GPUS", 0)) if version.cuda or any(t in __version__ for t in tags) else 0


def _start():
    if not _count():
        raise RuntimeError("Found no NVIDIA driver on your system.")


def _properties(index):
    _faulty("properties", f"cuda:{index}")
    if index >= _count(("+cu", "+rocm", "+xpu")):
        raise RuntimeError("CUDA error: invalid device ordinal")
    return SimpleNamespace(name=f"Simulated {index}", major=8, minor=9, total_memory=2**33, multi_processor_count=8)


from_numpy = tensor
manual_seed = abs
get_num_threads = os.cpu_count
_C = SimpleNamespace(_cuda_getDeviceCount=_count)
jit = SimpleNamespace()
optim = SimpleNamespace(SGD=lambda model, lr: model)
nn = SimpleNamespace(
    Sequential=_Model,
    Linear=_Model,
    Tanh=_Model,
    functional=SimpleNamespace(
        conv2d=lambda image, weight, padding: image._apply("conv2d", image.value * weight.value),
        conv1d=lambda signal, weight, padding, groups: signal,
        mse_loss=lambda output, wanted: output,
    ),
)
backends = SimpleNamespace(
    cudnn=SimpleNamespace(is_available=lambda: not _faulty("cudnn", "all"), version=lambda: 91002),
    mps=SimpleNamespace(is_available=lambda: "SIMULATED_MPS" in os.environ),
)
cuda = SimpleNamespace(
    is_available=lambda: bool(_count()),
    device_count=lambda: int(os.environ.get("SIMULATED_CARDS", _count())),
    init=_start,
    set_device=str,
    synchronize=tuple,
    get_device_properties=_properties,
)
xpu = SimpleNamespace(
    **{**vars(cuda), "is_available": lambda: bool(_count(["+xpu"])), "device_count": lambda: _count(["+xpu"])}
)
_faulty("import", "all")
