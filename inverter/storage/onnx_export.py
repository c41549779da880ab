"""Writing a fitted model as ONNX, and checking the result under onnxruntime."""

import copy
import json
import logging
import warnings
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from inverter.data.schema import UNSEEN, Schema
from inverter.data.windows import Batch
from inverter.errors import InverterError, cause, log
from inverter.files import PathLike, write_atomically
from inverter.training import Fitted

FLOAT32_OFFSET = 1e3  # in standard deviations; past it, float32 input would blur the signal
TOLERANCE = 2e-3


class InUnits(nn.Module):
    """The whole forecast, from and to the data's units. Each table's last row serves column -1, an unseen name."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__()
        schema = fitted.schema
        self.network = copy.deepcopy(fitted.network).cpu()
        needs_double = bool((np.abs(schema.mean) > FLOAT32_OFFSET * schema.scale).any())
        self.dtype = torch.float64 if needs_double else torch.float32
        # Without window normalisation, an unseen column's scale is unknown, so it gets no forecast.
        unseen_mean = 0.0 if self.network.model.architecture.normalize else np.nan
        self.mean = torch.tensor([*schema.mean, unseen_mean], dtype=self.dtype)
        self.scale = torch.tensor([*schema.scale, 1.0], dtype=self.dtype)
        self.ids = torch.tensor([*schema.ids.values(), UNSEEN])
        self.is_target = torch.tensor(schema.is_target)[self.ids]
        self.never_negative = torch.tensor(schema.never_negative)[self.ids]
        self.known = self.network.known_ids - 1
        self.context = fitted.context
        self.needs_clock = self.network.calendar is not None or self.network.effects.needs_clock
        self.needs_clock |= self.network.correction is not None and bool(self.network.correction.by_step.of_clock.any())
        self.trained = len(schema.names)
        self.uses_order = self.network.uses_order

    def forward(
        self, history: Tensor, columns: Tensor, time: Tensor | None = None, known: Tensor | None = None
    ) -> Tensor:
        mean, scale = self.mean[columns], self.scale[columns]
        covariates = None if known is None else (known - self.mean[self.known]) / self.scale[self.known]
        has_floor = self.never_negative[columns] & ((history < 0).sum(dim=1, keepdim=True) == 0)
        floor = torch.where(self.never_negative[columns], -mean / scale, -torch.inf)
        batch = Batch((history - mean) / scale, self.ids[columns], time, covariates, target=history, floor=floor)
        forecast = self.network.outlook(batch).mean.to(self.dtype)
        is_void = ~self.is_target[columns]
        if self.uses_order:  # a graph can raise no error, and with other columns each would have other neighbours
            is_void = is_void | (columns.sort().values != torch.arange(self.trained)).any()
        forecast = forecast * scale + mean
        return forecast.masked_fill(has_floor & (forecast < 0), 0).masked_fill(is_void, torch.nan)

    def example(self, batch: int, variates: int) -> dict[str, Tensor]:
        random = torch.Generator().manual_seed(0)
        span = self.context + self.network.horizon

        def values(steps: int, columns: Tensor) -> Tensor:
            noise = torch.randn(batch, steps, len(columns), generator=random)
            return noise * self.scale[columns] + self.mean[columns]

        columns = torch.randperm(variates, generator=random) % len(self.ids)
        inputs = {"history": values(self.context, columns), "columns": columns}
        inputs["history"][0, 0, 0] = torch.nan
        if self.needs_clock:
            inputs["time"] = torch.randint(2**31, (batch, span), generator=random)
        if len(self.known):
            inputs["known"] = values(span, self.known)
        return inputs


class _WithHeadAxis(TorchFunctionMode):
    """The exporter takes scaled_dot_product_attention only with an axis for heads, which a one-head layer lacks."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is F.scaled_dot_product_attention and len(args) >= 3 and args[0].ndim == 3:
            # In front, so that a mask broadcasts as it did.
            return func(*(x[None] for x in args[:3]), *args[3:], **(kwargs or {}))[0]
        return func(*args, **(kwargs or {}))


def export_onnx(fitted: Fitted, path: PathLike) -> None:
    """With a dynamic variate count if the layer allows it, and otherwise with the count that it was trained at."""
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InverterError("Exporting needs the onnx extra: pip install '.[onnx]'.")
    module = InUnits(fitted).eval()
    name = module.network.model.attention_name
    content, limit = None, "uses the order of the variates"
    if not module.uses_order:
        try:
            content = _checked_graph(module, fitted.schema, dynamic=True)
        except Exception as error:  # somebody else's layer can fail in any way
            limit = f"can't be exported with a dynamic variate count ({cause(error.__cause__ or error)})"
    is_fixed = content is None
    try:
        content = content or _checked_graph(module, fitted.schema, dynamic=False)
    except Exception as error:
        raise InverterError(
            f"The layer {name} can't be exported, even for a fixed variate count ({cause(error.__cause__ or error)}). "
            "Fit with a built-in attention."
        ) from error
    write_atomically(path, content)
    if is_fixed:
        which = " Give it each training column, as NaN if it is absent." if module.uses_order else ""
        log.warning(f"The layer {name} {limit}, so the graph takes exactly {module.trained} variates.{which}")
    inputs = module.example(1, 1)
    needed = (f"{key} ({str(x.dtype).removeprefix('torch.')})" for key, x in inputs.items() if key != "columns")
    log.info(f"Checked under onnxruntime. Inputs: {', '.join(needed)}.")


def _checked_graph(module: InUnits, schema: Schema, dynamic: bool) -> bytes:
    """The ONNX file, once it has given the module's forecasts."""
    import onnx

    inputs = module.example(3, 5 if dynamic else module.trained)
    batch = torch.export.Dim("batch")
    variates = torch.export.Dim("variates") if dynamic else torch.export.Dim.STATIC
    axes = {"history": {0: batch, 2: variates}, "columns": {0: variates}, "time": {0: batch}, "known": {0: batch}}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        for library in ("torch.onnx", "onnxscript", "onnx_ir"):
            logging.getLogger(library).setLevel(logging.ERROR)
        module(**inputs)  # a third-party layer is examined on its first call, which can't be traced
        shapes = {name: axes[name] for name in inputs}
        with _WithHeadAxis():
            program = torch.onnx.export(
                module, kwargs=inputs, dynamic_shapes=shapes, output_names=["forecast"], verbose=False
            )
    assert program is not None
    graph = program.model_proto
    # An input with an initializer is optional: by default, the training columns in their order.
    graph.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(module.trained, dtype=np.int64), "columns"))
    described: dict[str, object] = {
        "columns": schema.names,
        "known": schema.known,
        "labels": dict(schema.labels),
        "step": schema.step,
    }
    described |= {"closed": schema.closed}
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in described.items()})
    content = graph.SerializeToString()
    sizes = [(1, 1), (2, 40), (1, min(module.trained, 1024))] if dynamic else [(1, module.trained), (2, module.trained)]
    _require_same_forecasts(content, module, sizes)
    return content


def _require_same_forecasts(content: bytes, module: InUnits, sizes: list[tuple[int, int]]) -> None:
    """At each (batch, variates)."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    runtime = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    for batch, variates in sizes:
        inputs = module.example(batch, variates)
        (got,) = runtime.run(None, {name: x.numpy() for name, x in inputs.items()})
        with torch.no_grad():
            expected = module(**inputs)
        limit = TOLERANCE * module.scale[inputs["columns"]].double().numpy()
        if not np.allclose(got / limit, expected.numpy() / limit, rtol=0, atol=1, equal_nan=True):
            raise ValueError(f"onnxruntime gives another forecast for {variates} variates")
