"""The whole product on generated data, with no file or network."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from inverter.cli.flags import Accelerator
from inverter.cli.output import emit_table, make_folder
from inverter.devices import choose_device
from inverter.errors import InverterError, log
from inverter.forecaster import fit
from inverter.model import invert
from inverter.relations import clusters, events
from inverter.seeding import seeded
from inverter.training import Training

LOOKBACK, HORIZON, LEVEL = 24, 6, 90
BROKEN, BREAK_START, BREAK_ROWS, WATCHED_ROWS = "a2", 19_000, 300, 2_000
FILES = (
    "data.csv",
    "broken.csv",
    "model.safetensors",
    "forecast.csv",
    "forecast.png",
    "relations.png",
    "anomalies.png",
)


def demo(
    *,
    out: Annotated[Path, Parameter(help="The folder to write to.")] = Path("inverter-demo"),
    accelerator: Accelerator = "auto",
) -> None:
    """Train on two groups of related variates, forecast them, map their relations, and find a planted break."""
    from inverter.data.synthetic import plant_break, two_groups
    from inverter.plots.anomalies import plot_anomalies

    training = Training(accelerator=str(choose_device(accelerator)))
    frame = two_groups().round(4)
    _prepare(out, header=",".join([str(frame.index.name), *frame.columns]))
    emit_table(frame, out / "data.csv")
    with seeded(seed=training.seed):
        model = invert(lookback=LOOKBACK, horizon=HORIZON)
    forecaster = fit(model, frame, training=training, save_to=out / "model.safetensors")
    print(forecaster.scores)

    data = forecaster.match(frame)
    forecast = forecaster.forecast(data, level=LEVEL)
    emit_table(forecast, out / "forecast.csv")
    forecaster.plot(data, out / "forecast.png", level=LEVEL)

    forecaster.plot.relations(data, out / "relations.png")
    found = clusters(forecaster.relations(data), 2)
    print("\nGroups found from the attention:", " | ".join(" ".join(group) for group in found))

    broken = plant_break(frame, BROKEN, BREAK_START, BREAK_ROWS).tail(WATCHED_ROWS)
    emit_table(broken, out / "broken.csv")
    watched = forecaster.match(broken)
    detections = forecaster.detect(watched)
    plot_anomalies(watched.table, detections, out / "anomalies.png")
    first, last = frame.index[[BREAK_START, BREAK_START + BREAK_ROWS - 1]]
    print(f"\nPlanted break:   {first} to {last}, in {BROKEN}")
    for event in events(detections).nlargest(1, "peak").to_dict("records"):
        print("Strongest alarm: {start} to {end}, blaming {blame}".format_map(event))
    log.info(f"The data, the model and the pictures are in {out}.")


def _prepare(folder: Path, header: str) -> None:
    """The demo's file names are common ones, so it replaces them only in a folder that it wrote itself."""
    make_folder(folder)
    try:
        taken = [name for name in FILES if (folder / name).exists()]
        ours = "data.csv" in taken and (folder / "data.csv").read_bytes().startswith(header.encode())
    except OSError as error:
        raise InverterError(f"Can't use the folder {folder}: {error.strerror}. Choose another --out.") from error
    if taken and not ours:
        raise InverterError(f"{folder / taken[0]} exists, and the demo would overwrite it. Choose another --out.")
