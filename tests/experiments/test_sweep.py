import csv
from dataclasses import replace

import jax
import yaml

from experiments import trials
from experiments.sweep import sweep
from tests.helpers import copy_frames


def test_sweep_trains_and_compiles_once_records_a_failure_and_reuses_completed_trials(
    hug, config, tmp_path, monkeypatch, caplog
):
    clip = copy_frames(hug, tmp_path / "clip", {1: 11, 2: 15})
    output_directory, base_config = tmp_path / "out", replace(config, instances="avatar")
    sweep(output_directory, [clip], {"weights.avatar_prior": [1]}, base_config)
    executed_trials, run_trial = [], trials.run_trial
    monkeypatch.setattr(trials, "run_trial", lambda trial: executed_trials.append(trial) or run_trial(trial))
    with jax.log_compiles():
        table = sweep(output_directory, [clip], {"weights.avatar_prior": [1e6, 1, 1e39]}, base_config, tensorboard=True)
    assert "Compiling" not in caplog.text
    assert len(executed_trials) == 2
    assert len(list(output_directory.glob("avatars/*"))) == 1
    with (output_directory / "results.csv").open() as file:
        assert ["diverged" in row["error"] for row in csv.DictReader(file)] == [False, False, True]
    assert table.rows[0]["scan_chamfer_mm"] > 1.2 * table.rows[1]["scan_chamfer_mm"]
    assert yaml.safe_load((output_directory / "best.yaml").read_text())["weights"]["avatar_prior"] == 1
    assert (output_directory / "plot.png").exists()
    assert len(list(output_directory.glob("tensorboard/*/events.*"))) == 2
