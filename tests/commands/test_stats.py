"""`hi4d stats`."""

import csv
import json

import numpy as np

from hi4d_jax import contact_stats


def test_contact_stats_pools_nested_sequences(body, tmp_path, monkeypatch):
    contact, hand_vertex = np.zeros((4, 2, len(body.template)), int), int(np.argmax(body.template[:, 0]))
    contact[1:3, 0, hand_vertex], contact[2, 1, :99] = 5, 1
    for frame, name in enumerate(["=a", "=a", "=a", "pair/b"]):
        (tmp_path / name / "smpl").mkdir(parents=True, exist_ok=True)
        np.savez(tmp_path / name / f"smpl/{frame}.npz", contact=contact[frame])
    monkeypatch.chdir(tmp_path)
    summary = contact_stats(["."], "out", show_progress=False).summary
    assert (summary["frames"], summary["contact_frames"], summary["coverage"]) == (4, 2, 100 / len(body.template))
    assert summary["frequency_hands"] == 0.5 == np.load("out/contact.npz")["frequency"][hand_vertex]
    with open("out/contact.csv") as file:
        assert [row["sequence"] for row in csv.DictReader(file)] == ["'=a", "pair/b"]
    assert json.loads((tmp_path / "out/contact.json").read_text())["rows"][0]["sequence"] == "=a"
