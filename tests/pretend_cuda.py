"""A pretend GPU, on which the tests marked `cuda` run when there is no real one.

Every value is computed on the CPU. A tensor counts as being on the device if its storage carries a mark, so
views and in-place results follow their base. Whatever CUDA or MPS would refuse, or would get wrong in
silence, raises `DeviceFault`, and every call that would wait for the device is counted.
"""

import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.resources import files
from unittest import mock

import torch
import yaml
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ndf import seeds

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
CUDNN_LONGEST = 65_535
MASKS = (torch.bool, torch.uint8)
PLACE_ATTRIBUTES = {"device": CUDA, "is_cpu": False, "is_cuda": True}
UNCHECKED = {"__set__", "device", "_parse_to", "_has_compatible_shallow_copy_type"}
READS_ONLY_A_SHAPE = {"view_as", "expand_as", "reshape_as"}
ADAPT_TO_MPS = {"quantile", "nanquantile"}  # These use float64 inside, but only where it exists.
CPU_KERNELS = ("mkldnn_rnn_layer", "_scaled_dot_product_flash_attention_for_cpu")  # MPS has its own.


class DeviceFault(AssertionError):
    """This is not a RuntimeError, so that code which handles those does not swallow it."""


class DeviceGenerator(torch.Generator):
    device = CUDA


def _storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _on_device(tensor):
    return hasattr(_storage(tensor), "on_pretend_device")


def _tensors(*values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(*value)
    return found


def _marked(result):
    for tensor in _tensors(result):
        _storage(tensor).on_pretend_device = True
    return result


def _in_product(frame):
    return frame.f_globals.get("__name__", "").startswith("ndf.")


@cache
def _native_functions():
    text = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text()
    entries = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {entry["func"].partition("(")[0]: entry for entry in entries}


@cache
def has_mps_kernel(name):
    """An op that is composed of others passes, and so does one that torch generates from another."""
    entry = _native_functions().get(name, {})
    backends = {backend.strip() for key in entry.get("dispatch", ()) for backend in key.split(",")}
    if any(backend == "MPS" or backend.startswith("Composite") for backend in backends):
        return True
    if "structured_delegate" in entry:
        return has_mps_kernel(entry["structured_delegate"])
    return not backends or name.startswith(CPU_KERNELS)


class Device(TorchFunctionMode):
    """This sees each call that Python makes to torch, and decides where its result lives."""

    def __init__(self):
        super().__init__()
        self.waits = Counter()  # The keys name a line of the product, and the call that waited there.
        self.busy = False  # This is true during a call whose kernels are checked.
        self.used = False  # This is true once anything has been put on the device.
        self.bfloat16 = False  # A test sets this to pretend that the GPU has bfloat16.

    def wait(self, cause):
        frame = sys._getframe()
        while frame and not _in_product(frame):
            frame = frame.f_back
        line = f"{frame.f_globals['__name__']}:{frame.f_lineno}" if frame else "the test"
        self.waits[f"{line} {cause}"] += 1

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in UNCHECKED or name in READS_ONLY_A_SHAPE:
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._transfer(name, *args, **kwargs)
        if name == "as_tensor" and isinstance(args[0], Tensor):
            return self._transfer(name, *args, **kwargs)
        there = self._place(name, args, kwargs)
        if kwargs.get("generator") is not None and isinstance(kwargs["generator"], DeviceGenerator) != there:
            raise DeviceFault(f"{name} got a generator of another device")
        if not there:
            return function(*args, **kwargs)
        self._check_call(name, args)
        self.used = True
        self.busy = name not in ADAPT_TO_MPS
        try:
            return _marked(function(*args, **kwargs))
        finally:
            self.busy = False

    def _attribute(self, getter, tensor):
        value = getter(tensor)
        if not _on_device(tensor):
            return value
        return PLACE_ATTRIBUTES.get(getattr(getter.__self__, "__name__", ""), _marked(value))

    def _transfer(self, name, tensor, *args, copy=False, **kwargs):
        if name in ("cpu", "cuda"):
            args = (name,)
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        before = _on_device(tensor)
        if args and isinstance(args[0], Tensor):
            after = _on_device(args[0])
        else:
            after = before if device is None else device.type == "cuda"
        self._cross(before, after, non_blocking)
        self.used |= after
        moved = tensor.to(
            dtype or tensor.dtype, copy=copy or before != after, memory_format=layout or torch.preserve_format
        )
        if after and moved.dtype == torch.float64:
            raise DeviceFault("MPS has no float64")
        return _marked(moved) if after else moved

    def _cross(self, source, target, non_blocking):
        if source != target and not non_blocking:
            self.wait("blocking copy")
        elif source and not target:
            raise DeviceFault("a non-blocking copy to the CPU may be read before it arrives")

    def _place(self, name, args, kwargs):
        """Tell whether a call runs on the device, and refuse one whose tensors are in both places."""
        if (device := kwargs.get("device")) is not None:
            there = torch.device(device).type == "cuda"
            kwargs["device"] = CPU if there else device
            if there and name in ("tensor", "as_tensor"):
                self.wait("blocking copy")
            return there
        tensors = _tensors(args, *kwargs.values())
        on_host = [tensor for tensor in tensors if not _on_device(tensor)]
        if len(on_host) == len(tensors):
            return False
        if name == "copy_":
            non_blocking = kwargs.get("non_blocking", any(args[2:]))
            self._cross(_on_device(args[1]), _on_device(args[0]), non_blocking)
            return _on_device(args[0])
        if name in ("__getitem__", "__setitem__"):
            return self._place_of_indexing(*args)
        # A single number on the CPU may join in arithmetic, but it cannot be written to or joined up.
        written = name.endswith("_") and not name.startswith("_") and not _on_device(tensors[0])
        if written or any(tensor.ndim or name in ("cat", "stack") for tensor in on_host):
            raise DeviceFault(f"{name} got tensors on both the CPU and the device")
        return True

    def _place_of_indexing(self, tensor, index, value=None):
        there, indices = _on_device(tensor), [each for each in _tensors(index) if each.ndim]
        if any(_on_device(each) and not there for each in indices):
            raise DeviceFault("a CPU tensor got indices on the device")
        if isinstance(value, Tensor) and _on_device(value) != there:
            if indices and value.ndim:
                raise DeviceFault("an indexed write got values from another device")
            self.wait("blocking copy")
        if there and (isinstance(index, list) or not all(map(_on_device, indices))):
            self.wait("indices from the CPU")
        return there

    def _check_call(self, name, args):
        if name in ("numpy", "__array__"):
            raise DeviceFault("NumPy cannot read a tensor on the device")
        if name in ("tolist", "new_tensor"):
            self.wait(name)
        if name == "lstm" and torch.is_autocast_enabled("cpu"):
            raise DeviceFault("under autocast cuDNN runs an LSTM in float16, whose gradients underflow")
        if name == "lstm" and args[0].shape[1 if args[-1] is True else 0] > CUDNN_LONGEST:
            raise DeviceFault("the sequence is longer than cuDNN allows")


class Kernels(TorchDispatchMode):
    """This sees each kernel that a call on the device launches, in the backward pass too."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if not self.device.busy or op.namespace != "aten":
            return result
        name = op.name().removeprefix("aten::")
        if not has_mps_kernel(name):
            raise DeviceFault(f"{name} has no MPS kernel")
        if any(tensor.dtype == torch.float64 for tensor in _tensors(result)):
            raise DeviceFault(f"{name} gives float64, which MPS lacks")
        if _waits(op, name, args, kwargs or {}):
            self.device.wait(name)
        if _lost_a_write(name, args, result):
            raise DeviceFault(f"{name} wrote different values to a repeated index, and any of them may win")
        return result


def _waits(op, name, args, kwargs):
    """The host must wait for a kernel whose result is a Python value, or has a shape set by the values."""
    if name in ("index.Tensor", "index_put_", "index_put"):
        return any(index.dtype in MASKS for index in _tensors(args[1]))
    return _depends_on_values(op) and kwargs.get("output_size") is None


@cache
def _depends_on_values(op):
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags))


def _lost_a_write(name, args, result):
    if name in ("scatter_.src", "scatter.src"):
        _, axis, index, values = args
        found, values = result.gather(axis, index), values[tuple(map(slice, index.shape))]
    elif name in ("index_copy_", "index_copy"):
        _, axis, index, values = args
        found = result.index_select(axis, index)
    elif name in ("index_put_", "index_put") and not any(args[3:]):
        found, values = torch.ops.aten.index(result, args[1]), args[2]
    else:
        return False
    return not ((found == values) | (found.isnan() & values.isnan())).all()


class _Autocast(torch.autocast):
    """The CPU's autocast stands in for CUDA's."""

    def __init__(self, device_type, *arguments, **keywords):
        super().__init__("cpu", *arguments, **keywords)


def _autocast_convolution(images, weight, bias, *settings):
    """CUDA casts the arguments of this op, which vmap calls directly. The CPU casts only those of conv2d."""
    dtype = torch.get_autocast_dtype("cpu")
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)):
        bias = None if bias is None else bias.to(dtype)
        return torch.convolution(images.to(dtype), weight.to(dtype), bias, *settings)


def _generator(seed, purpose, device="cpu"):
    kind = DeviceGenerator if torch.device(device).type == "cuda" else torch.Generator
    return kind().manual_seed(seeds.derive(seed, purpose))


@contextmanager
def pretend_cuda():
    device = Device()
    stand_ins = {
        # Only the product hears that there is a GPU, since torch itself would go on to call the driver.
        "torch.cuda.is_available": lambda: _in_product(sys._getframe(1)),
        "torch.cuda.is_bf16_supported": lambda **_: device.bfloat16,
        "torch.cuda.get_device_name": lambda *_: "a pretend GPU",
        "torch.cuda.current_device": lambda: 0,
        "torch.cuda.default_generators": (DeviceGenerator(),),
        "torch.accelerator.synchronize": lambda *_: device.wait("synchronize"),
        "torch.backends.cudnn.is_acceptable": lambda _: False,
        "torch.autocast": _Autocast,
        "ndf.seeds.generator": _generator,
    }
    with ExitStack() as stack:
        for target, stand_in in stand_ins.items():
            stack.enter_context(mock.patch(target, stand_in))
        library = stack.enter_context(torch.library._scoped_library("aten", "IMPL"))
        library.impl("convolution", _autocast_convolution, "AutocastCPU")
        stack.enter_context(Kernels(device))
        yield stack.enter_context(device)
