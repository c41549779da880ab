"""Writing a fitted model as ONNX, and checking the result under onnxruntime."""

import copy
import json
import logging
import warnings
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor, nn

from inverter.data.schema import UNSEEN
from inverter.data.windows import Batch
from inverter.errors import InverterError, cause
from inverter.files import PathLike, write_atomically
from inverter.training import Fitted

log = logging.getLogger("inverter")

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
        self.known = self.network.known_ids - 1

    def forward(
        self, history: Tensor, columns: Tensor, time: Tensor | None = None, known: Tensor | None = None
    ) -> Tensor:
        mean, scale = self.mean[columns], self.scale[columns]
        covariates = None if known is None else (known - self.mean[self.known]) / self.scale[self.known]
        batch = Batch((history - mean) / scale, self.ids[columns], time, covariates, target=history)  # which is unused
        forecast = self.network(batch)
        return (forecast * scale + mean).masked_fill(~self.is_target[columns], torch.nan)

    def example(self, batch: int, variates: int) -> dict[str, Tensor]:
        random = torch.Generator().manual_seed(0)
        span = self.network.lookback + self.network.horizon

        def values(steps: int, columns: Tensor) -> Tensor:
            noise = torch.randn(batch, steps, len(columns), generator=random)
            return noise * self.scale[columns] + self.mean[columns]

        columns = torch.arange(variates) % len(self.ids)
        inputs = {"history": values(self.network.lookback, columns), "columns": columns}
        inputs["history"][0, 0, 0] = torch.nan
        if self.network.calendar is not None:
            inputs["time"] = torch.randint(2**31, (batch, span), generator=random)
        if len(self.known):
            inputs["known"] = values(span, self.known)
        return inputs


def export_onnx(fitted: Fitted, path: PathLike) -> None:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InverterError("Exporting needs the onnx extra: pip install '.[onnx]'.")
    import onnx

    module = InUnits(fitted).eval()
    refusal = f"The layer {module.network.model.attention_name} can't be exported with a dynamic variate count"
    inputs = module.example(3, 5)
    batch, variates = torch.export.Dim("batch"), torch.export.Dim("variates")
    axes = {"history": {0: batch, 2: variates}, "columns": {0: variates}, "time": {0: batch}, "known": {0: batch}}
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            for library in ("torch.onnx", "onnxscript", "onnx_ir"):
                logging.getLogger(library).setLevel(logging.ERROR)
            module(**inputs)  # a third-party layer is examined on its first call, which can't be traced
            program = torch.onnx.export(
                module,
                kwargs=inputs,
                dynamic_shapes={name: axes[name] for name in inputs},
                output_names=["forecast"],
                verbose=False,
            )
        assert program is not None
        graph = program.model_proto
        # An input with an initializer is optional: by default, the training columns in their order.
        trained = np.arange(len(fitted.schema.names), dtype=np.int64)
        graph.graph.initializer.append(onnx.numpy_helper.from_array(trained, "columns"))
        described = {"columns": fitted.schema.names, "known": fitted.schema.known, "step": fitted.schema.step}
        onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in described.items()})
        content = graph.SerializeToString()
        matches = _matches(content, module)
    except Exception as error:  # somebody else's layer can fail in any way
        raise InverterError(f"{refusal} ({cause(error.__cause__ or error)}). Fit with a built-in attention.") from error
    if not matches:
        raise InverterError(f"{refusal}: onnxruntime gives another forecast. Fit with a built-in attention.")
    write_atomically(path, content)
    needed = (f"{name} ({str(x.dtype).removeprefix('torch.')})" for name, x in inputs.items() if name != "columns")
    log.info(f"Checked under onnxruntime. Inputs: {', '.join(needed)}.")


def _matches(content: bytes, module: InUnits) -> bool:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    runtime = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    for batch, variates in ((1, 1), (2, 40), (1, min(len(module.ids) - 1, 1024))):
        inputs = module.example(batch, variates)
        (got,) = runtime.run(None, {name: x.numpy() for name, x in inputs.items()})
        with torch.no_grad():
            expected = module(**inputs)
        limit = TOLERANCE * module.scale[inputs["columns"]].double().numpy()
        if not np.allclose(got / limit, expected.numpy() / limit, rtol=0, atol=1, equal_nan=True):
            return False
    return True
