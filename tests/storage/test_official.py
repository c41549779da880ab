"""fixtures/official holds a checkpoint of thuml/iTransformer's model, with random weights, and its own outputs.

It has 24 steps in and 6 out, a width of 16 and two blocks. The input's first three variates are constant, nearly so,
and of a variance near the epsilon. The calendar series are those of TIMES, by the official formulas.
"""

import copy
import io
import re
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch.utils.serialization import config

from inverter import InverterError, fit, load_official
from inverter.model.standardise import fill_gaps

FIXTURES = Path(__file__).parent / "fixtures" / "official"
CHECKPOINT = FIXTURES / "checkpoint.pth"
OFFICIAL = load_file(FIXTURES / "outputs.safetensors")
X, CALENDAR = OFFICIAL["x"], OFFICIAL["calendar.h"].view(2, 24, 4)
TIMES = pd.date_range("2020-12-30 20:59:58", periods=48, freq="7h1min1s")
RUNS = {
    "default": {},
    "relu": {"activation": "relu"},
    "two-heads": {"heads": 2},
    "minutes": {"freq": "15min"},
    "pems": {"freq": None, "use_norm": False},
}
NORM = "encoder.norm.weight"


def weights():
    return torch.load(CHECKPOINT, weights_only=True)


def assert_official(got, key):
    torch.testing.assert_close(got, OFFICIAL[key], atol=1e-5, rtol=0)


@pytest.mark.parametrize("run", RUNS)
def test_the_forecast_is_the_official_one(run):
    model = load_official(CHECKPOINT, **{"heads": 8} | RUNS[run])
    extra = model.calendar(TIMES).unflatten(0, (2, 24)) if model.freq else None
    assert_official(model(X, extra=extra), f"forecast.{run}")


def test_the_tokens_and_the_maps_are_the_official_ones():
    model = load_official(str(CHECKPOINT), heads=8)
    torch.testing.assert_close(model.encode(X, extra=CALENDAR), OFFICIAL["tokens"][:, :7], atol=1e-5, rtol=0)
    torch.testing.assert_close(model.attention_maps(X, extra=CALENDAR), OFFICIAL["maps"][:, :, :7])


@pytest.mark.parametrize("freq", "sthdbwmq")
def test_the_calendar_series_are_the_official_ones(freq):
    model = load_official(CHECKPOINT, heads=8, freq=freq)
    for times in (TIMES, pd.Series(TIMES), TIMES.to_numpy(), list(TIMES), TIMES.tz_localize("Asia/Tokyo")):
        assert_official(model.calendar(times), f"calendar.{freq}")


@pytest.mark.parametrize("times", [range(24), ["01/02/2020"]])
def test_numbers_and_text_are_not_taken_for_times(times):
    with pytest.raises(InverterError, match="to_datetime"):
        load_official(CHECKPOINT, heads=8).calendar(times)


@pytest.mark.parametrize(
    "rename",
    [
        lambda key: f"module.{key}",
        lambda key: f"_orig_mod.module.{key}",
        lambda key: key.replace("projector.", "projection."),
    ],
    ids=["DataParallel", "compiled", "Time-Series-Library"],
)
def test_other_spellings_of_the_keys_load(rename):
    model = load_official({rename(key): tensor for key, tensor in weights().items()}, heads=8)
    assert_official(model(X, extra=CALENDAR), "forecast.default")


def test_the_old_file_format_and_float64_load(tmp_path):
    wide = {key: tensor.double() for key, tensor in weights().items()}
    torch.save(wide, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    model = load_official(tmp_path / "old.pth", heads=8)
    assert model.encode(X, extra=CALENDAR).dtype == torch.float64
    assert_official(model(X, extra=CALENDAR), "forecast.default")


@pytest.mark.parametrize(("freq", "extra"), [("h", None), ("t", CALENDAR), (None, CALENDAR)])
@pytest.mark.parametrize("method", ["forward", "encode", "attention_maps"])
def test_another_calendar_than_the_runs_is_refused(method, freq, extra):
    with pytest.raises(InverterError, match=r"calendar series.*model\.calendar"):
        getattr(load_official(CHECKPOINT, heads=8, freq=freq), method)(X, extra=extra)


def test_gaps_are_filled_and_it_can_be_trained_on():
    model, x = load_official(CHECKPOINT, heads=8), X.clone()
    x[0, 5:9, 4] = x[1, :, 3] = torch.nan
    forecast = model(x.requires_grad_(), extra=CALENDAR)
    assert forecast.isnan().any(dim=1).nonzero().tolist() == [[1, 3]]
    torch.testing.assert_close(forecast[0], model(fill_gaps(x).mT, extra=CALENDAR)[0], atol=1e-4, rtol=0)
    forecast.nansum().backward()
    assert all(each.grad.isfinite().all() and each.grad.any() for each in [x, *model.parameters()])


def test_it_keeps_what_it_computes_when_copied_or_saved_and_fit_refuses_it():
    model, file = load_official(CHECKPOINT, heads=8, activation="relu"), io.BytesIO()
    torch.save(model, file)
    for twin in (copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert_official(twin(X, extra=CALENDAR), "forecast.relu")
    with pytest.raises(InverterError, match="got OfficialModel"):
        fit(model, torch.randn(300, 7).numpy())


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_a_file_is_not_run(tmp_path, zipped):
    path, sprung = tmp_path / "trap.pth", tmp_path / "sprung"
    torch.save(weights() | {NORM: Trap(sprung)}, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(InverterError, match="Nothing in it was run"):
        load_official(path, heads=8)
    assert not sprung.exists()
    torch.load(path, weights_only=False)
    assert sprung.exists()


@pytest.mark.parametrize("content", [b"", b"date,OT\n1,2\n", 3, 1000, -1], ids=str)
def test_a_file_that_is_cut_short_or_of_another_kind_is_refused(tmp_path, content):
    path = tmp_path / "bad.pth"
    path.write_bytes(content if isinstance(content, bytes) else CHECKPOINT.read_bytes()[:content])
    with pytest.raises(InverterError, match=r"bad\.pth.*weights"):
        load_official(path, heads=8)


def test_a_changed_weight_is_found_by_its_checksum(tmp_path):
    norm = weights()[NORM]
    (tmp_path / "bad.pth").write_bytes(CHECKPOINT.read_bytes().replace(norm.numpy().data, (-norm).numpy().data))
    with pytest.raises(InverterError, match=r"damaged.*checksum"):
        load_official(tmp_path / "bad.pth", heads=8)


def test_a_file_without_checksums_loads(tmp_path):
    with config.patch({"save.compute_crc32": False}):
        torch.save(weights(), tmp_path / "plain.pth")
    assert_official(load_official(tmp_path / "plain.pth", heads=8)(X, extra=CALENDAR), "forecast.default")


@pytest.mark.parametrize(
    ("change", "quoted"),
    [
        (lambda state: list(state.values()), "of type list"),
        (lambda state: {"epoch": 3, "state_dict": state}, "entry 'epoch'"),
        (lambda state: {}, "lacks the matrix enc_embedding"),
        (lambda state: {key: tensor for key, tensor in state.items() if key != NORM}, f"lacks {NORM}"),
        (lambda state: state | {"revin.weight": torch.ones(7)}, "has no revin.weight"),
        (lambda state: state | {"projector.weight": torch.ones(6, 7 * 16)}, r"\(6, 112\).*\(6, 16\)"),  # a classifier
        (lambda state: state | {NORM: torch.ones(16, dtype=torch.int8)}, "tensor of floats"),
        (lambda state: state | {NORM: torch.ones(16, device="meta")}, "dense tensor"),
        (lambda state: state | {NORM: torch.ones(1).expand(16)}, "dense tensor"),
    ],
)
def test_other_weights_are_refused(change, quoted):
    with pytest.raises(InverterError, match=f"not a checkpoint of the official iTransformer.*{quoted}"):
        load_official(change(weights()), heads=8)


@pytest.mark.parametrize(
    ("options", "quoted"),
    [
        ({"checkpoint": FIXTURES}, "no file at"),
        ({"heads": None}, "heads.*None"),
        ({"heads": 3}, "heads=3"),
        ({"freq": "hourly"}, "'hourly'"),
        ({"activation": "silu"}, "'silu'"),
    ],
)
def test_a_wrong_argument_is_quoted(options, quoted):
    with pytest.raises(InverterError, match=quoted):
        load_official(**{"checkpoint": CHECKPOINT, "heads": 8} | options)


def test_the_recipe_gives_the_official_forecast(monkeypatch):
    """It needs a checkpoint and a table, so the manual's own test leaves it out."""
    page = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text()
    (recipe,) = re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    monkeypatch.chdir(FIXTURES)
    namespace = {"table": pd.DataFrame(X.flatten(0, 1).double().numpy(), index=TIMES)}
    exec(recipe, namespace)
    assert_official(torch.cat([OFFICIAL["forecast.default"][:1], namespace["forecast"]]), "forecast.default")
