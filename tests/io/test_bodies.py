"""Body model files in the official encodings. All are synthesized: no licensed file is used."""

import os
import pickle
import pickletools
import struct
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from hi4d_jax import Config, InputError, Weights, import_body
from hi4d_jax.body.model import BodyParams, Pose, make_body_mesh, pose_body
from hi4d_jax.fitting.parametric_cloud import SKIN_OFFSET, make_skin_cloud
from hi4d_jax.fitting.registration import Registrar, RegistrationTarget
from hi4d_jax.io.bodies import (
    DEFAULT_BODY,
    MODEL_KEYS,
    SMPL_PARENTS,
    load_bodies,
    load_body,
    read_model,
    select_by_gender,
)
from hi4d_jax.mesh.triangle_mesh import Mesh
from tests.helpers import add_finger_joints


def make_small_model(components=10, seed=0):
    rng, parents = np.random.default_rng(seed), [2**32 - 1, *SMPL_PARENTS[1:], 20, 21]
    return {
        "v_template": rng.normal(size=(30, 3)),
        "f": rng.integers(0, 30, (50, 3)).astype(np.uint32),
        "shapedirs": rng.normal(size=(30, 3, components)),
        "posedirs": rng.normal(size=(30, 3, 207)),
        "J_regressor": rng.random((24, 30)) * (rng.random((24, 30)) < 0.2),
        "weights": rng.dirichlet(np.ones(24), 30),
        "kintree_table": np.array([parents, range(24)], np.uint32),
    }


class PickledObject:
    def __init__(self, name, **state):
        self.name, self.state = name, state


def encode_python2(value):
    """The opcodes that Python 2.7 writes: strings are bytes, and objects are built by copy_reg."""

    def encode_global(name):
        return b"c" + name.replace(" ", "\n").encode() + b"\n"

    if isinstance(value, PickledObject):
        constructor = (
            encode_global("copy_reg _reconstructor")
            + b"("
            + encode_global(value.name)
            + encode_global("__builtin__ object")
            + b"NtR"
        )
        return constructor + encode_python2(value.state) + b"b"
    if isinstance(value, np.ndarray):
        dtype = (
            encode_global("numpy dtype")
            + encode_python2((value.dtype.str[1:], 0, 1))
            + b"R"
            + encode_python2((3, "<", None, None, None, -1, -1, 0))
        )
        empty = (
            encode_global("numpy.core.multiarray _reconstruct")
            + b"("
            + encode_global("numpy ndarray")
            + encode_python2((0,))
            + encode_python2("b")
            + b"tR"
        )
        return (
            empty
            + b"("
            + encode_python2(1)
            + encode_python2(value.shape)
            + dtype
            + b"b"
            + encode_python2(0)
            + encode_python2(value.tobytes())
            + b"tb"
        )
    if isinstance(value, str | bytes):
        return b"T" + struct.pack("<i", len(value)) + (value.encode() if isinstance(value, str) else value)
    if isinstance(value, dict):
        return b"(" + b"".join(encode_python2(key) + encode_python2(item) for key, item in value.items()) + b"d"
    if isinstance(value, set):
        return encode_global("__builtin__ set") + b"(]tR"
    if isinstance(value, tuple):
        return b"(" + b"".join(map(encode_python2, value)) + b"t"
    return b"N" if value is None else b"J" + struct.pack("<i", value)


def encode_legacy_model(model):
    def wrap_chumpy(array):
        return PickledObject("chumpy.ch Ch", x=array, _dirty_vars=set(), _itr=None)

    matrix, shapes = sparse.csc_matrix(model["J_regressor"]), model["shapedirs"]
    wider = np.concatenate([shapes, -shapes], axis=2)
    indices = np.arange(wider.size).reshape(wider.shape)[..., : shapes.shape[2]].ravel()
    parts = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "_shape": matrix.shape}
    content = model | {
        "posedirs": wrap_chumpy(model["posedirs"]),
        "shapedirs": PickledObject(
            "chumpy.reordering Select", a=wrap_chumpy(wider), idxs=indices, preferred_shape=shapes.shape
        ),
        "J_regressor": PickledObject("scipy.sparse.csc csc_matrix", **parts),
        "bs_style": "lbs",
    }
    return pickletools.optimize(encode_python2(content) + b".")


def encode_python3(model, protocol):
    return pickle.dumps(model | {"J_regressor": sparse.csc_matrix(model["J_regressor"]), "n": np.int64(3)}, protocol)


@pytest.mark.parametrize("components", [10, 300])
@pytest.mark.parametrize("encoding", ["legacy", 2, 4, 5, "npz"])
def test_import_body_preserves_all_arrays(tmp_path, encoding, components):
    model, path = make_small_model(components), tmp_path / "basicModel_f_lbs_10_207_0_v1.0.0.pkl"
    if encoding == "npz":
        np.savez(
            path := tmp_path / "SMPL_FEMALE.npz", **model | {"J_regressor": sparse.csc_matrix(model["J_regressor"])}
        )
    else:
        path.write_bytes(encode_legacy_model(model) if encoding == "legacy" else encode_python3(model, encoding))
    assert f"SMPL female: 30 vertices, 24 joints and {components} shape" in import_body(path, tmp_path / "imported.npz")
    with np.load(tmp_path / "imported.npz") as stored:
        for key in MODEL_KEYS[:-1]:
            np.testing.assert_allclose(stored[key], model[key], rtol=1e-6)
    imported, direct = load_body(tmp_path / "imported.npz"), load_body(path)
    assert (imported.digest, imported.gender, imported.parents[:3]) == (direct.digest, "female", (-1, 0, 0))
    with pytest.raises(InputError, match="--overwrite"):
        import_body(path, tmp_path / "imported.npz")


@pytest.mark.parametrize("suffix", ["pkl", "npz"])
def test_read_model_executes_no_pickled_code(tmp_path, suffix):
    class CodePayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    model, path = make_small_model() | {"weights": CodePayload()}, tmp_path / f"model.{suffix}"
    path.write_bytes(pickle.dumps(model)) if suffix == "pkl" else np.savez(path, **model)
    with pytest.raises(InputError, match=r"asks to run posix\.mkdir"):
        read_model(path)
    assert not (tmp_path / "executed").exists()


def test_select_by_gender_uses_the_models_of_a_directory(tmp_path):
    for seed, name in enumerate(["male/model.npz", "SMPL_FEMALE.npz"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.savez(tmp_path / name, **make_small_model(seed=seed))
    (tmp_path / "SMPL_FEMALE.pkl").write_bytes(encode_legacy_model(make_small_model(seed=1)))
    prior = {"means": np.zeros((8, 69)), "covars": np.tile(np.eye(69), (8, 1, 1)), "weights": np.full(8, 1 / 8)}
    (tmp_path / "gmm_08.pkl").write_bytes(encode_python2(prior) + b".")
    bodies = load_bodies(Config(body=str(tmp_path), pose_prior=str(tmp_path / "gmm_08.pkl")))
    assert [body.gender for body in select_by_gender(bodies, ["Male", "f", "male"], 3)] == ["male", "female", "male"]
    assert bodies[0].make_skeleton(np.zeros(10)).prior.means.shape == (8, 69)
    with pytest.raises(InputError, match="--genders"):
        select_by_gender(bodies, None, 2)


def test_make_skin_cloud_applies_pose_correctives(body, random_pose):
    normals = Mesh.from_arrays(body.template, body.faces).apply_smoothing().vertex_normals
    # Any joint rotation inflates the surface.
    correctives = (-0.002 * normals[..., None] * np.tile(np.eye(3).ravel(), 23)).astype(np.float32)
    corrected, fit = (
        replace(body, pose_directions=correctives),
        BodyParams(random_pose(0, spread=0.6), np.zeros(10, np.float32)),
    )
    points = np.asarray(make_skin_cloud(corrected).apply_pose(fit).points)
    assert np.median(make_body_mesh(corrected, fit).compute_distance(points)) == pytest.approx(SKIN_OFFSET, abs=5e-4)
    assert np.abs(make_body_mesh(body, fit).compute_signed_distance(points) - SKIN_OFFSET).mean() > 0.002


def test_registration_moves_only_the_fingers_that_the_scan_bends(tmp_path, random_pose):
    np.savez(tmp_path / "SMPLX_NEUTRAL.npz", **add_finger_joints(dict(np.load(DEFAULT_BODY)), 55))
    body, initial_pose = load_body(tmp_path / "SMPLX_NEUTRAL.npz"), random_pose(2)
    rest = BodyParams(
        Pose(np.pad(initial_pose.rotations[:22], ((0, 33), (0, 0))), initial_pose.translation), np.zeros(10, np.float32)
    )
    bent = BodyParams(Pose(rest.pose.rotations.copy(), initial_pose.translation), rest.betas)
    bent.pose.rotations[25:40:3, 2] = -0.8  # the left knuckles
    skin = make_body_mesh(body, bent)
    scan = Mesh(skin.vertices + SKIN_OFFSET * skin.vertex_normals, skin.faces)
    result = Registrar(body, Weights()).register_from_previous(RegistrationTarget(scan), rest).fit
    fitted, expected, flat = (pose_body(body, fit.betas, fit.pose)[1][27:40:3] for fit in (result, bent, rest))
    assert np.linalg.norm(fitted - expected, axis=1).mean() < 0.4 * np.linalg.norm(flat - expected, axis=1).mean()
    assert result.pose.rotations[25:40:3, 2].mean() < -0.2
    assert np.abs(result.pose.rotations[40:]).max() < 0.15 and np.abs(result.pose.rotations[22:25]).max() < 0.01
