"""Loaded as sitecustomize: breaks what every check of the verification script relies on, in a real torch."""

import torch
import torchvision


def skew(owner, name):
    """Wrong results, except in the double precision of the checks' references."""
    original = getattr(owner, name)

    def skewed(*arguments, **options):
        result = original(*arguments, **options)
        return result if result.dtype == torch.float64 else result + 1

    setattr(owner, name, skewed)


skew(torch.Tensor, "sin")
skew(torch, "mm")
skew(torch.nn.functional, "conv2d")
skew(torch.Tensor, "erfinv")
skew(torchvision.ops, "nms")
torch.optim.SGD.step = lambda self: None
torch.Tensor.copy_ = lambda self, source: self
torch.from_numpy = lambda array: torch.zeros(4)
torch.get_num_threads = None
torch.version.cuda = "1.0"
