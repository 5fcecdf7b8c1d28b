"""Register synthetic scans of different people, standing, sitting and lying, with no keypoints.

python -m experiments.registration --scans 100 --seed 1
"""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from jsonargparse import auto_cli
from tqdm import tqdm

from hi4d_jax import Table, Weights
from hi4d_jax.body.model import Body, BodyParams, make_body_mesh, pose_body
from hi4d_jax.cli import keep_compilations
from hi4d_jax.fitting.registration import CANDIDATE_SLICE, Registrar, RegistrationTarget
from hi4d_jax.io.bodies import load_body
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.synthetic.capture import simulate_capture
from hi4d_jax.synthetic.people import make_person
from hi4d_jax.synthetic.random_poses import sample_free_pose
from hi4d_jax.synthetic.scenes import ActorSpec

STANCES = ("standing", "sitting", "standing", "lying")
MAX_JOINT_ERROR = 0.025  # metres of mean joint error, above which a fit counts as wrong
MAX_PROTRUSION_DISTANCE = 0.003  # metres by which the skin may lie outside the scan


def generate_scans(body: Body, count: int, seed: int) -> Iterator[tuple[str, Mesh, BodyParams]]:
    """Yield the stance, scan and ground-truth parameters of `count` random people. Every eighth wears a skirt."""
    for index, rng in enumerate(np.random.default_rng(seed).spawn(count)):
        person = make_person(body, ActorSpec({}, rng.uniform(1.55, 1.92), rng.normal(0, 1), skirt=index % 8 == 0), rng)
        pose = sample_free_pose(person, rng, stance := STANCES[index % len(STANCES)])
        yield (
            stance,
            simulate_capture([person.make_surface(pose, index)], 0.012, rng)[0],
            BodyParams.from_arrays(pose, person.betas),
        )


def main(scans: int = 100, seed: int = 1, handicap: bool = False) -> None:
    """Print the fits that are wrong or are reported as failed, and the totals.

    Args:
        scans: The number of scans.
        seed: The random seed of the scans.
        handicap: Refine only one low-ranked initialization, which causes enough failures to measure their detection.
    """
    keep_compilations()
    body = load_body()
    rows: list[dict[str, Any]] = []
    registrar = Registrar(body, Weights())
    for index, (stance, scan, true_params) in enumerate(tqdm(generate_scans(body, scans, seed), total=scans)):
        start_time = time.perf_counter()
        registration = registrar.register_scan(
            RegistrationTarget(scan),
            candidate_slice=slice(2 + index % 3, 3 + index % 3) if handicap else CANDIDATE_SLICE,
        )
        seconds = time.perf_counter() - start_time
        fitted_joints, true_joints = (
            pose_body(body, fit.betas, fit.pose)[1] for fit in (registration.fit, true_params)
        )
        error = float(np.linalg.norm(fitted_joints - true_joints, axis=1).mean())
        skin_points = make_body_mesh(body, registration.fit).sample_surface(2000, np.random.default_rng(0))[0]
        outside_fraction = float(np.mean(scan.compute_signed_distance(skin_points) > MAX_PROTRUSION_DISTANCE))
        row = {"scan": index, "stance": stance, "error_mm": 1e3 * error, "wrong": error > MAX_JOINT_ERROR}
        rows.append(row | {"reported": registration.failed, "skin_outside": outside_fraction, "seconds": seconds})
    summary = {
        "right": sum(not row["wrong"] for row in rows),
        "wrong and reported": sum(bool(row["wrong"] and row["reported"]) for row in rows),
        "right but reported": sum(bool(row["reported"] and not row["wrong"]) for row in rows),
        **{
            f"mean {key}": float(np.mean([row[key] for row in rows[1:]]))
            for key in ("error_mm", "skin_outside", "seconds")
        },
    }
    print(Table([row for row in rows if row["wrong"] or row["reported"]], summary))


if __name__ == "__main__":
    auto_cli(main)
