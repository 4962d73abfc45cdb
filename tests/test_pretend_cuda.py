"""The pretend device must catch planted faults, or the tests that pass on it would prove nothing."""

import pytest
import torch
from pretend_cuda import CUDNN_LONGEST, DeviceFault
from torch import nn

from ndf import seeds


def there(*shape):
    return torch.rand(shape or 4, device="cuda")


def repeated():
    return torch.zeros(4, dtype=torch.long, device="cuda")


def autocast_lstm():
    with torch.autocast("cuda", torch.bfloat16):
        nn.LSTM(1, 1).cuda()(there(2, 1, 1))


FAULTS = {
    "arithmetic": (lambda: there() + torch.ones(4), "both the CPU"),
    "a view of a result": (lambda: (there() * 2)[:2] @ torch.ones(2), "both the CPU"),
    "a model left behind": (lambda: nn.Linear(4, 1)(there()), "both the CPU"),
    "inputs left behind": (lambda: nn.Linear(4, 1).cuda()(torch.ones(4)), "both the CPU"),
    "a sum kept on the CPU": (lambda: torch.zeros(()).add_(there().sum()), "both the CPU"),
    "stacked numbers": (lambda: torch.stack([there().sum(), torch.zeros(())]), "both the CPU"),
    "indices": (lambda: torch.ones(4)[repeated()], "indices on the device"),
    "values": (lambda: there().__setitem__(repeated(), torch.ones(4)), "values from another"),
    "a CPU generator": (lambda: torch.rand(1, generator=torch.Generator(), device="cuda"), "generator"),
    "a CUDA generator": (lambda: torch.rand(1, generator=seeds.generator(0, "", "cuda")), "generator"),
    "NumPy": (lambda: there().numpy(), "NumPy"),
    "an early read": (lambda: there().to("cpu", non_blocking=True), "before it arrives"),
    "a cast to float64": (lambda: there().double(), "float64"),
    "a copy of float64": (lambda: torch.ones(1).double().cuda(), "float64"),
    "a missing kernel": (lambda: there().mode(), "no MPS kernel"),
    "a repeated scatter": (lambda: there().scatter_(0, repeated(), there()), "repeated index"),
    "a repeated write": (lambda: there().__setitem__(repeated(), there()), "repeated index"),
    "a half-precision LSTM": (autocast_lstm, "float16"),
    "a long sequence": (lambda: nn.LSTM(1, 1).cuda()(there(CUDNN_LONGEST + 1, 1)), "longer than cuDNN"),
}
WAITS = {
    "item": (lambda values: values[0].item(), 1),
    "a condition": (lambda values: bool(values.any()), 1),
    "tolist": (lambda values: values.tolist(), 1),
    "a copy back": (lambda values: values.cpu(), 1),
    "a blocking copy": (lambda values: torch.ones(1).to(values.device), 1),
    "a new tensor": (lambda values: torch.tensor([1.0], device=values.device), 1),
    "a mask": (lambda values: values[values > 0], 1),
    "nonzero": (lambda values: values.nonzero(), 1),
    "indices from the CPU": (lambda values: values[torch.arange(2)], 1),
    "a queued copy": (lambda values: torch.ones(1).to(values.device, non_blocking=True), 0),
    "arithmetic": (lambda values: values[values.argsort()].sum() * torch.tensor(2.0), 0),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name, pretend):
    fault, message = FAULTS[name]
    with pytest.raises(DeviceFault, match=message):
        fault()


@pytest.mark.parametrize("name", WAITS)
def test_waits_are_counted(name, pretend):
    action, count = WAITS[name]
    action(there())
    assert pretend.waits.total() == count


def test_a_convolution_under_vmap_is_autocast_as_on_cuda(pretend):
    with torch.autocast("cuda", torch.bfloat16):
        outputs = torch.vmap(nn.functional.conv2d)(there(2, 1, 1, 3, 3), there(2, 1, 1, 2, 2))
    assert outputs.dtype == torch.bfloat16 and outputs.is_cuda
