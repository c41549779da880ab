"""Setting up Lightning Fabric from the training settings and the launcher's environment."""

import os
from typing import TYPE_CHECKING

import torch

from inverter.errors import InverterError
from inverter.forecast.settings import Precision, Training

if TYPE_CHECKING:
    from lightning_fabric import Fabric


def launch(training: Training) -> "Fabric":
    from lightning_fabric import Fabric
    from lightning_fabric.strategies import DDPStrategy
    from lightning_fabric.utilities.exceptions import MisconfigurationException

    devices, nodes = training.devices, 1
    if "LOCAL_WORLD_SIZE" in os.environ:  # set by torchrun
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        nodes = int(os.environ["WORLD_SIZE"]) // devices
    try:
        fabric = Fabric(
            accelerator=training.accelerator,
            devices=devices,
            num_nodes=nodes,
            # A batch without gaps doesn't use the weights for gaps.
            strategy=DDPStrategy(find_unused_parameters=True) if devices * nodes > 1 else "auto",
        )
    except (RuntimeError, MisconfigurationException) as error:
        raise InverterError(f"Can't train on {devices} device(s) of kind {training.accelerator!r}: {error}") from error
    fabric.launch()
    return fabric


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    """Fabric's own mixed precision would round the input to bf16 before it is standardised."""
    fast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16" or (precision == "auto" and fast))


def is_main_process() -> bool:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank() == 0
    return os.environ.get("RANK", os.environ.get("LOCAL_RANK", "0")) == "0"
