"""The processes that share a training run: just this one, or several under Lightning Fabric."""

import logging
import os
import threading
from contextlib import suppress
from typing import Any

import psutil
import torch
from torch import Tensor, distributed, nn

from inverter.devices import choose_device
from inverter.errors import InverterError, cause, option
from inverter.training.settings import Training

# How many tasks srun, Open MPI, MPICH or jsrun started. SLURM_NTASKS says only how many a job may start.
TASK_COUNTS = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "JSM_NAMESPACE_SIZE")
FIRST_PID = "INVERTER_FIRST_PID"


class Processes:
    """One process on one device. It never imports Fabric, which looks for a cluster even then."""

    def __init__(self, device: torch.device, rank: int = 0, count: int = 1) -> None:
        self.device, self.rank, self.count = device, rank, count

    def wrap(self, network: nn.Module) -> nn.Module:
        """`network`, with its gradients averaged over the processes."""
        return network

    def total(self, numbers: Tensor) -> list[float]:
        return numbers.tolist()

    def agree(self, stop: bool) -> bool:
        """Whether any process wants to stop. Every process asks after each step, and all get the same answer."""
        return stop

    def meet(self) -> None:
        """Wait for the others."""


class Distributed(Processes):
    def __init__(self, kind: str, devices: int, nodes: int) -> None:
        from lightning_fabric import Fabric
        from lightning_fabric.plugins.environments import LightningEnvironment
        from lightning_fabric.strategies import DDPStrategy
        from lightning_fabric.utilities.exceptions import MisconfigurationException

        logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
        launched = "LOCAL_WORLD_SIZE" in os.environ or any(os.environ.get(name, "1") != "1" for name in TASK_COUNTS)
        self._done = threading.Event()
        if not is_helper():
            os.environ[FIRST_PID] = str(os.getpid())
        elif FIRST_PID in os.environ:
            threading.Thread(target=self._follow, args=[int(os.environ[FIRST_PID])], daemon=True).start()
        try:
            self._fabric = Fabric(
                accelerator=kind,
                devices=devices,
                num_nodes=nodes,
                strategy=DDPStrategy(find_unused_parameters=True),  # a batch without gaps leaves their weights unused
                plugins=None if launched else LightningEnvironment(),
            )
            self._fabric.launch()
        except (RuntimeError, ValueError, MisconfigurationException) as error:
            raise InverterError(f"Can't train on {devices} {kind} devices ({cause(error)}).") from error
        super().__init__(self._fabric.device, self._fabric.global_rank, self._fabric.world_size)
        # The hosts talk among themselves, so that no vote waits for a GPU.
        self._hosts = distributed.new_group(backend="gloo")
        self._votes = torch.zeros(1)
        self._counting: Any = None

    def wrap(self, network: nn.Module) -> nn.Module:
        return self._fabric.setup_module(network)

    def total(self, numbers: Tensor) -> list[float]:
        numbers = numbers.cpu()
        distributed.all_reduce(numbers, group=self._hosts)
        return numbers.tolist()

    def agree(self, stop: bool) -> bool:
        # The votes are counted while the next step runs, so the answer comes one step late and costs no wait.
        if self._counting is not None:
            self._counting.wait()
            if self._votes.item():
                return True
        self._votes.fill_(stop)
        self._counting = distributed.all_reduce(self._votes, group=self._hosts, async_op=True)
        return False

    def meet(self) -> None:
        self._done.set()
        distributed.barrier(self._hosts)

    def _follow(self, first: int) -> None:
        """End with the process that started this one. Fabric would leave it waiting for half an hour."""
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(first)
            while process.status() != psutil.STATUS_ZOMBIE:
                if self._done.wait(1):
                    return
        os._exit(1)


def launch(training: Training, dtype: torch.dtype) -> Processes:
    """Choose a device that works in `dtype`, and start or join any other processes."""
    devices, nodes = training.devices, 1
    if "LOCAL_WORLD_SIZE" in os.environ:  # set by torchrun
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        nodes = int(os.environ["WORLD_SIZE"]) // devices
    if devices * nodes == 1:
        return Processes(choose_device(training.accelerator, dtype))

    if training.accelerator not in ("auto", "cpu", "cuda"):
        raise InverterError(
            f"With several devices, {option('accelerator')} must be auto, cpu or cuda, got {training.accelerator!r}. "
            "To pick among GPUs, set CUDA_VISIBLE_DEVICES."
        )
    # Each process tries its own card, since another's may be closed to it.
    own = f"cuda:{os.environ.get('LOCAL_RANK', os.environ.get('SLURM_LOCALID', 0))}"
    device = choose_device(own if training.accelerator == "cuda" else training.accelerator, dtype, own)
    return Distributed("cuda" if device.type == "cuda" else "cpu", devices, nodes)


def is_main_process() -> bool:
    """Only a running process group counts: a stray RANK in the environment must not keep a model from being saved."""
    return not (distributed.is_available() and distributed.is_initialized()) or distributed.get_rank() == 0


def is_helper() -> bool:
    """Whether another process does the talking. A launcher says so before the group has formed."""
    launched = "LOCAL_RANK" in os.environ and os.environ.get("RANK", os.environ["LOCAL_RANK"]) != "0"
    return launched or not is_main_process()
