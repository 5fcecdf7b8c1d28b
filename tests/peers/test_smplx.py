"""smplx must reproduce the stored vertices from the same model file and the stored parameters."""

import pickle

import numpy as np
import pytest
import smplx
import torch

from hi4d_jax import import_body
from hi4d_jax.annotate.frame import PosedBody
from hi4d_jax.body.model import BodyParams, Pose
from hi4d_jax.geometry.coordinates import CoordinateSystem
from hi4d_jax.io.bodies import DEFAULT_BODY, SMPL_PARENTS, load_body
from hi4d_jax.results.parameters import POSE_KEYS, write_bodies
from tests.helpers import make_hand_parents

MODEL_SIZES = {"smpl": (24, 6890, 300), "smplh": (52, 6890, 16), "smplx": (55, 10475, 400)}


def make_random_model(joints, vertices, components, rng):
    parents = [*SMPL_PARENTS, *([20, 21] if joints == 24 else make_hand_parents(joints))]
    hands = {
        f"hands_{key}{side}": rng.normal(size=shape)
        for side in "lr"
        for key, shape in (("mean", 45), ("components", (45, 45)))
    }
    return hands | {
        "v_template": rng.normal(0, 0.4, (vertices, 3)),
        "f": rng.integers(0, vertices, (1000, 3)),
        "shapedirs": rng.normal(0, 0.01, (vertices, 3, components)).astype(np.float32),
        "posedirs": rng.normal(0, 0.003, (vertices, 3, 9 * joints - 9)).astype(np.float32),
        "J_regressor": rng.dirichlet(np.full(vertices, 0.001), joints),
        "weights": rng.dirichlet(np.full(joints, 0.1), vertices),
        "kintree_table": np.array([parents, range(joints)]),
        "lmk_faces_idx": np.zeros(51, int),
        "lmk_bary_coords": np.full((51, 3), 1 / 3),
    }


@pytest.mark.parametrize(
    "world", [CoordinateSystem(), CoordinateSystem(0.001, "z", (0, 0, 0))], ids=["metres", "millimetres with Z up"]
)
@pytest.mark.parametrize("family", ["default", *MODEL_SIZES])
def test_smplx_reproduces_the_stored_vertices(tmp_path, family, world):
    rng, path = np.random.default_rng(0), tmp_path / f"{family}_MALE.pkl"
    path.write_bytes(
        pickle.dumps(
            dict(np.load(DEFAULT_BODY)) if family == "default" else make_random_model(*MODEL_SIZES[family], rng)
        )
    )
    import_body(path, tmp_path / "imported.npz")
    body = load_body(DEFAULT_BODY if family == "default" else tmp_path / "imported.npz")
    joints = len(body.parents)
    params = [[rng.normal(0, 0.5, shape).astype(np.float32) for shape in ((joints, 3), 3, 10)] for _ in range(2)]
    write_bodies(
        tmp_path, 1, [PosedBody.from_params(body, BodyParams(Pose(r, t), betas)) for r, t, betas in params], world
    )

    stored, options = np.load(tmp_path / "smpl/000001.npz"), {"use_pca": False, "flat_hand_mean": True, "ext": "pkl"}
    model = {24: smplx.SMPL, 52: smplx.SMPLH, 55: smplx.SMPLX}[joints](str(path), batch_size=2, num_betas=10, **options)
    with torch.no_grad():
        output = model(**{key: torch.tensor(stored[key]) for key in ("betas", "transl", *POSE_KEYS[joints])})
    np.testing.assert_allclose(output.vertices, stored["verts"] / stored["scale"], atol=1e-5, rtol=0)
    np.testing.assert_allclose(output.joints[:, :joints], stored["joints_3d"] / stored["scale"], atol=1e-5, rtol=0)
    if family != "default":
        np.testing.assert_allclose(
            output.joints[:, joints:][:, :11], output.vertices[:, body.keypoint_vertices, :], atol=1e-6
        )
