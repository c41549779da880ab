"""The one way to draw random numbers and leave the caller's random state as it was."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from inverter.devices import CPU

SEED = 20231010


@contextmanager
def seeded(device: torch.device = CPU, seed: int | None = SEED) -> Iterator[None]:
    """Seed torch, on the CPU and on `device`, numpy and Python, and put all of them back afterwards.

    Without a seed, the draws go on from the caller's state, which is still put back.
    """
    python_state, numpy_state = random.getstate(), np.random.get_state()
    accelerated = device.type not in ("cpu", "meta")
    with torch.random.fork_rng([device] if accelerated else [], device_type=device.type if accelerated else "cuda"):
        try:
            if seed is not None:
                # torch.manual_seed would also reach the devices that were not forked.
                torch.default_generator.manual_seed(seed)
                if accelerated:
                    state = torch.Generator(device).manual_seed(seed).get_state()
                    torch.get_device_module(device).set_rng_state(state, device)
                random.seed(seed)
                np.random.seed(seed % 2**32)
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def building_device() -> torch.device:
    """Where a factory may draw its weights. Asking a GPU for its random state would start it."""
    return torch.device("cuda") if torch.cuda.is_initialized() else CPU


def next_draws(device: torch.device) -> tuple[float, ...]:
    """One number from each generator that `seeded` covers. They differ once anything else has drawn from it."""
    return torch.rand(()).item(), torch.rand((), device=device).item(), np.random.random(), random.random()
