"""Choosing the device that a model runs on, and how it computes there."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from inverter.errors import InverterError, cause, log

CPU = torch.device("cpu")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
ABSENT = "torch finds no such device"


def parse_device(name: str | torch.device) -> torch.device:
    try:
        return torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise InverterError(f"accelerator must be one of auto, cpu, cuda, cuda:N, mps, got {name!r}.") from error


def choose_device(
    accelerator: str | torch.device = "auto", dtype: torch.dtype = torch.float32, gpu: str = "cuda"
) -> torch.device:
    """A device that has just been seen to work. 'auto' tries `gpu`, then Apple's, and falls back to the CPU."""
    if accelerator != "auto":
        device = parse_device(accelerator)
        if failure := _failure(device, dtype):
            raise InverterError(f"Can't run on {device} ({failure}). Choose another accelerator, such as cpu.")
        return _numbered(device)
    for device in (torch.device(gpu), torch.device("mps")):
        failure = _failure(device, dtype)
        if failure is None:
            return _numbered(device)
        if failure != ABSENT:
            log.warning(f"Running on the CPU, because {device} can't be used ({failure}).")
            break
    return CPU


def choose_precision(precision: str, device: torch.device) -> str:
    if precision != "auto":
        return precision
    return "bf16" if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"


def autocast(device: torch.device, precision: str) -> AbstractContextManager[object]:
    if precision == "fp32":
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, DTYPES[precision])


@contextmanager
def deterministic(device: torch.device, rehearse: Callable[[], None]) -> Iterator[None]:
    """Only kernels that sum in a fixed order, unless `rehearse` needs one that CUDA lacks. The CPU's always do."""
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    options: Any = torch.utils.deterministic
    fills = options.fill_uninitialized_memory
    try:
        torch.use_deterministic_algorithms(True)
        options.fill_uninitialized_memory = False  # it would cost a launch for each new tensor
        try:
            rehearse()
        except RuntimeError as error:
            if "deterministic" not in str(error):
                raise
            log.warning(f"On {device}, the same seed may give a slightly different model ({cause(error)}).")
            torch.use_deterministic_algorithms(False)
        yield
    finally:
        torch.use_deterministic_algorithms(False)
        options.fill_uninitialized_memory = fills


def _failure(device: torch.device, dtype: torch.dtype) -> str | None:
    """Why `device` can't be used, in one line. A card that is too old counts as available until a kernel runs on it."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            if not torch.get_device_module(device).is_available():
                return cause(UserWarning(caught[0].message)) if caught else ABSENT  # an old driver only warns
            square = torch.ones(2, 2, device=device, dtype=dtype)
            (square @ square).sum().item()
        except Exception as error:  # its type differs from one back end and release to the next
            return cause(error)
    return None


def _numbered(device: torch.device) -> torch.device:
    """As a tensor's `device` reads, so that the two compare equal."""
    return torch.empty(0, device=device).device
