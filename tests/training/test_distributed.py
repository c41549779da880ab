import json
import os
import subprocess
import sys

import pandas as pd
import pytest

from inverter import load
from inverter.cli import main
from tests.quick import waves

FLAGS = "--lookback 24 --horizon 6 --dim 16 --depth 1 --dropout 0 --epochs 2 --batch-size 33 --accelerator cpu --json"
LAUNCHERS = {
    "devices": ["-m", "inverter", "fit", "--devices", "2"],
    "torchrun": [
        *("-m", "torch.distributed.run", "--nproc-per-node", "2", "--standalone", "--local-addr", "127.0.0.1"),
        *("-m", "inverter", "fit"),
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["devices", "torchrun"])
def test_two_processes_match_one_count_each_window_once_and_write_one_file(launcher, tmp_path, capsys):
    data = waves()
    data.iloc[50:58, 0] = float("nan")  # so that the processes' shares of a batch differ in size
    data.to_csv(tmp_path / "data.csv")
    (tmp_path / "two").mkdir()
    arguments = [str(tmp_path / "data.csv"), *FLAGS.split(), "--out"]
    main(["fit", *arguments, str(tmp_path / "one")])
    done = subprocess.run(
        [sys.executable, *LAUNCHERS[launcher], *arguments, tmp_path / "two" / "model"],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["mse"] == pytest.approx(json.loads(capsys.readouterr().out)["mse"], rel=1e-4)
    assert [path.name for path in (tmp_path / "two").iterdir()] == ["model"]
    one, two = load(tmp_path / "one"), load(tmp_path / "two" / "model")
    assert [epoch.windows for epoch in two.fitted.history] == [85, 85]
    assert [epoch.mse for epoch in two.fitted.history] == pytest.approx([e.mse for e in one.fitted.history], rel=1e-4)
    pd.testing.assert_frame_equal(two.forecast(data), one.forecast(data), rtol=1e-4)
