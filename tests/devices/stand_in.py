"""A stand-in for a GPU: tensors stay on the CPU and keep real values, but are marked as being on CUDA or MPS.

It raises where the real device would: on mixed devices, on `.numpy()`, on float64 under MPS, and on a fused kernel's
batch. It draws random numbers of its own, and lists each call that would make the host wait.
"""

import weakref
from contextlib import contextmanager

import pytest
import torch
import torch._dynamo  # on import it lists torch's functions, which must be the real ones
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
Generator, start_autocast, autocast_enabled = torch.Generator, torch.autocast.__init__, torch.is_autocast_enabled

# Their result, or its size, has to reach the host.
WAITING = {"_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "_unique2", "bincount"}
# They take tensors from two devices.
CROSSING = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "__deepcopy__", "expand_as", "view_as"}


class StandIn(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind, 0)
        self.marked = weakref.WeakSet()
        self.generator = Generator().manual_seed(1)
        self.busy = False  # inside a call that runs on the device
        self.waits, self.operations = [], []

    def holds(self, tensor):
        with torch._C.DisableTorchFunction():
            return not torch.nn.parameter.is_lazy(tensor) and tensor.untyped_storage() in self.marked

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.move(name, *args, **kwargs)
        if name == "_parse_to":
            return func(*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        there = [tensor for tensor in tensors if self.holds(tensor)]
        if name == "__get__" and there:
            answers = {"device": self.device, "is_cpu": False, f"is_{self.device.type}": True}
            if (attribute := getattr(func.__self__, "__name__", None)) in answers:
                return answers[attribute]
        if there:
            self.check(func, name, args, tensors)
        on_device = bool(there)
        if kwargs.get("device") is not None:
            on_device, kwargs["device"] = self.is_device(kwargs["device"]), CPU
            if on_device and name in ("tensor", "as_tensor") and not there:
                self.waits.append("a copy from the host")
        if name == "copy_":
            on_device = self.holds(args[0])
        self.busy = on_device
        try:
            result = func(*args, **kwargs)
        finally:
            self.busy = False
        return self.mark(result) if on_device else result

    def check(self, func, name, args, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert a tensor on {self.device} to numpy")
        if name == "tolist":
            self.waits.append(name)
        if func is F.scaled_dot_product_attention and len(args[0]) > 65_535:
            raise RuntimeError("CUDA error: invalid configuration argument")
        on_host = [tensor for tensor in tensors if tensor.ndim and not self.holds(tensor)]
        indexing = name in ("__getitem__", "__setitem__") and self.holds(args[0])
        if indexing and any(index.dtype == torch.bool for index in tree_leaves(args[1]) if isinstance(index, Tensor)):
            self.waits.append("indexing by a mask")
        if on_host and (indexing or name == "copy_"):
            self.waits.append("a copy between host and device")
        elif on_host and name not in CROSSING:
            raise RuntimeError(f"{name}: expected all tensors on one device, but found {self.device} and cpu")

    def move(self, name, tensor, *args, **kwargs):
        copy = kwargs.pop("copy", False)
        if args and isinstance(args[0], Tensor):
            on_device, dtype = self.holds(args[0]), args[0].dtype
        elif name == "to":
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
            on_device = self.holds(tensor) if device is None else self.is_device(device)
        else:
            on_device, dtype = self.is_device(name), None
        crosses = on_device != self.holds(tensor)
        if crosses:
            self.waits.append("a copy between host and device")
        moved = tensor.to(dtype or tensor.dtype, copy=copy or crosses)
        return self.mark(moved) if on_device else moved

    def is_device(self, device):
        device = torch.device(device)
        if device.type != "cpu" and (device.type != self.device.type or device.index):
            raise RuntimeError(f"there is no {device}")
        return device.type != "cpu"

    def mark(self, result):
        for tensor in tree_leaves(result):
            if isinstance(tensor, Tensor):
                if self.device.type == "mps" and tensor.dtype == torch.float64:
                    raise TypeError("MPS has no float64")
                self.marked.add(tensor.untyped_storage())
        return result


class Operations(TorchDispatchMode):
    """Sees the operations inside a call, those of a backward pass too."""

    def __init__(self, stand_in):
        super().__init__()
        self.stand_in = stand_in

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        stand_in, name = self.stand_in, func.overloadpacket.__name__
        with torch._C.DisableTorchFunction():
            if not stand_in.busy:
                return func(*args, **kwargs or {})
            if name in WAITING:
                stand_in.waits.append(name)
            if not func.is_view:
                dtype = next((leaf.dtype for leaf in tree_leaves(args) if isinstance(leaf, Tensor)), None)
                stand_in.operations.append((name, dtype))
            if torch.Tag.nondeterministic_seeded not in func.tags:
                return func(*args, **kwargs or {})
            with torch.random.fork_rng([]):
                torch.set_rng_state(stand_in.generator.get_state())
                torch.rand(1)  # so that one seed gives other numbers than on the CPU
                before = torch.get_rng_state()
                result = func(*args, **kwargs or {})
                if not torch.equal(before, torch.get_rng_state()):  # attention draws only with dropout
                    stand_in.generator.set_state(torch.get_rng_state())
                return result


class AnyGenerator(Generator):
    def __new__(cls, device="cpu"):
        return Generator()


@contextmanager
def standing_in(kind):
    """Inside, torch finds one device of this kind, "cuda" or "mps", and no other."""
    stand_in = StandIn(kind)

    def on_cpu(device_type):
        return "cpu" if device_type == kind else device_type

    def autocast(self, device_type, *args, **kwargs):
        start_autocast(self, on_cpu(device_type), *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        for other in ("cuda", "mps"):
            patch.setattr(getattr(torch, other), "is_available", lambda found=other == kind: found)
        module = getattr(torch, kind)
        patch.setattr(module, "get_rng_state", lambda device=None: stand_in.generator.get_state())
        patch.setattr(module, "set_rng_state", lambda state, device=None: stand_in.generator.set_state(state))
        patch.setattr(torch.cuda, "_lazy_init", lambda: None)  # torch calls it on reading device="cuda"
        patch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: True)
        patch.setattr(torch, "Generator", AnyGenerator)
        patch.setattr(torch.autocast, "__init__", autocast)
        patch.setattr(torch, "is_autocast_enabled", lambda device_type="cuda": autocast_enabled(on_cpu(device_type)))
        with stand_in, Operations(stand_in):
            yield stand_in
