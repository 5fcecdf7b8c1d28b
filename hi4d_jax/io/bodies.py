"""Body model files: the default body, imported models, and official SMPL, SMPL-H and SMPL-X files."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import jax
import numpy as np

from hi4d_jax.body.model import Body
from hi4d_jax.body.prior import MODEL_FAMILIES, GaussianMixture
from hi4d_jax.config import Config
from hi4d_jax.errors import InputError
from hi4d_jax.io.arrays import read_arrays, require_shapes

DEFAULT_BODY = Path(__file__).parents[1] / "assets" / "default_body.npz"
MODEL_KEYS = ("v_template", "f", "shapedirs", "posedirs", "J_regressor", "weights", "kintree_table")
SMPL_PARENTS = (-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19)
GENDER_ALIASES = {"male": "male", "m": "male", "female": "female", "f": "female", "neutral": "neutral", "n": "neutral"}
KEYPOINT_VERTICES = {
    6890: (332, 6260, 2800, 4071, 583, 3216, 3226, 3387, 6617, 6624, 6787),
    10475: (9120, 9929, 9448, 616, 6, 5770, 5780, 8846, 8463, 8474, 8635),
}
"""Vertex indices of the face and foot keypoints in the official topologies, by vertex count."""


def _infer_gender(path: Path) -> str:
    """Infer the gender from the file name or, for SMPL-H's `model.npz`, from the directory name."""
    tokens = re.findall("[a-z]+", f"{path.stem} {path.parent.name if path.stem == 'model' else ''}".lower())
    return next((GENDER_ALIASES[token] for token in tokens if token in GENDER_ALIASES), "neutral")


def read_model(path: Path) -> dict[str, np.ndarray]:
    """Read and validate an official or imported body model.

    Returns:
        The arrays of an imported model file: `MODEL_KEYS`, `keypoint_vertices`, `name`, `gender` and `sha256`.

    Raises:
        InputError: The file is unreadable or inconsistent, or its skeleton is not in the SMPL family.
    """
    arrays = read_arrays(path, MODEL_KEYS, ("keypoint_vertices",), string_keys=("name", "gender", "sha256"))
    require_shapes(path, arrays, v_template=(None, 3), f=(None, 3), kintree_table=(2, None))
    vertex_count, joint_count = len(arrays["v_template"]), arrays["kintree_table"].shape[1]
    parents = np.r_[-1, arrays["kintree_table"][0, 1:]]
    is_tree = ((parents[1:] >= 0) & (parents[1:] < np.arange(1, joint_count))).all()
    if joint_count not in MODEL_FAMILIES or tuple(parents[: len(SMPL_PARENTS)]) != SMPL_PARENTS or not is_tree:
        raise InputError(f"The {joint_count} joints in {path} are not those of {', '.join(MODEL_FAMILIES.values())}.")
    require_shapes(
        path,
        arrays,
        J_regressor=(joint_count, vertex_count),
        weights=(vertex_count, joint_count),
        shapedirs=(vertex_count, 3, None),
        posedirs=(vertex_count, 3, 9 * (joint_count - 1)),
    )
    arrays.setdefault("keypoint_vertices", np.array(KEYPOINT_VERTICES.get(vertex_count, ())))
    indices = np.r_[arrays["f"].ravel(), arrays["keypoint_vertices"].ravel()]
    if not arrays["f"].size or indices.min() < 0 or indices.max() >= vertex_count:
        raise InputError(f"{path} has no faces, or a vertex index outside 0 to {vertex_count - 1}. Download it again.")
    family = MODEL_FAMILIES[joint_count]
    if family == "SMPL-X" and "sha256" not in arrays:  # expression components follow the shape components
        arrays["shapedirs"] = arrays["shapedirs"][..., : 300 if arrays["shapedirs"].shape[-1] >= 300 else 10]
    gender = GENDER_ALIASES.get(str(arrays.get("gender")).lower(), _infer_gender(path))
    return {key: arrays[key].astype(np.float32) for key in MODEL_KEYS} | {
        "f": arrays["f"].astype(np.int32),
        "keypoint_vertices": arrays["keypoint_vertices"].ravel().astype(np.int32),
        "kintree_table": np.array([parents, np.arange(joint_count)], int),
        "name": arrays.get("name", np.array(f"{family} {gender}")),
        "gender": np.array(gender),
        "sha256": arrays.get("sha256", np.array(hashlib.sha256(path.read_bytes()).hexdigest())),
    }


def load_body(path: Path = DEFAULT_BODY, shape_components: int = 10) -> Body:
    """Load a body model onto the device, with its first `shape_components` components. The default body is cached.

    Raises:
        InputError: The file is invalid, or has fewer shape components.
    """
    return _load_default_body(shape_components) if path == DEFAULT_BODY else _read_body(path, shape_components)


@cache
def _load_default_body(shape_components: int) -> Body:
    return _read_body(DEFAULT_BODY, shape_components)


def _read_body(path: Path, shape_components: int) -> Body:
    model = read_model(path)
    if shape_components > (component_count := model["shapedirs"].shape[-1]):
        raise InputError(f"{path} has {component_count} shape components. Set --shape_components to at most that.")
    model["shapedirs"] = model["shapedirs"][..., :shape_components]
    template, faces, shapes, correctives, regressor, weights = jax.device_put([model[key] for key in MODEL_KEYS[:-1]])
    name, digest, gender = (str(model[key]) for key in ("name", "sha256", "gender"))
    parents, keypoints = tuple(model["kintree_table"][0].tolist()), tuple(model["keypoint_vertices"].tolist())
    return Body(template, faces, shapes, correctives, regressor, weights, parents, name, digest, gender, keypoints)


def read_pose_prior(path: Path, joint_count: int) -> GaussianMixture:
    """Read a Gaussian mixture over the 69 body angles, in the format of SMPLify's `gmm_08.pkl`.

    Raises:
        InputError: The file is unreadable, or a weight or a covariance is not positive.
    """
    arrays = read_arrays(path, ("means", "covars", "weights"))
    component_count = arrays["weights"].size
    require_shapes(path, arrays, means=(component_count, 69), covars=(component_count, 69, 69))
    if not component_count or arrays["weights"].min() <= 0 or np.linalg.eigvalsh(arrays["covars"]).min() <= 0:
        raise InputError(f"{path} is not a Gaussian mixture: a weight or a variance is not positive.")
    return GaussianMixture.from_moments(arrays["means"], arrays["covars"], arrays["weights"].ravel(), joint_count)


def load_bodies(config: Config) -> list[Body]:
    """Load the models of `config.body`, with `config.pose_prior`: one model, or one for each gender in a directory.

    Raises:
        InputError: A file is invalid, or the directory has no model, mixed topologies or two models of one gender.
    """
    path = Path(config.body).expanduser() if config.body else DEFAULT_BODY
    files = [path]
    if path.is_dir():
        paths = [*path.iterdir(), *path.glob("*/model.npz")]
        files = sorted(p for p in paths if p.suffix.lower() in (".npz", ".pkl") and not p.name.startswith((".", "gmm")))
    by_digest = {body.digest: body for body in (load_body(file, config.shape_components) for file in files)}
    # The official downloads contain each model both as npz and as pkl.
    bodies = list({(body.gender, body.template.tobytes()): body for body in reversed(by_digest.values())}.values())
    topologies = {(len(body.parents), len(body.template)) for body in bodies}
    if len(topologies) != 1 or len({body.gender for body in bodies}) < len(bodies):
        raise InputError(
            f"{path} contains {', '.join(file.name for file in files) or 'no npz or pkl file'}. Pass --body a model "
            "file, or a directory with models of one family and at most one of each gender."
        )
    if config.pose_prior:
        prior = read_pose_prior(Path(config.pose_prior).expanduser(), len(bodies[0].parents))
        bodies = [replace(body, prior=prior) for body in bodies]
    return bodies


def select_by_gender(bodies: Sequence[Body], genders: Sequence[str] | None, person_count: int) -> list[Body]:
    """Select a body model for each person. A single model is used for every person, regardless of gender.

    Raises:
        InputError: `genders` (neutral by default) has the wrong length, or names a gender that has no model.
    """
    if len(bodies) == 1:
        return person_count * [bodies[0]]
    by_gender, genders = {body.gender: body for body in bodies}, genders or person_count * ["neutral"]
    selected = [by_gender.get(GENDER_ALIASES.get(gender.strip().lower(), "")) for gender in genders]
    if len(selected) != person_count or any(body is None for body in selected):
        raise InputError(
            f"--body has models for {', '.join(sorted(by_gender))}, but the {person_count} people are "
            f"{', '.join(genders)}. Pass one gender for each person, as in --genders '[female, male]', "
            "or pass --body one file."
        )
    return [body for body in selected if body is not None]
