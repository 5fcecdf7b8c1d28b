"""Clothed people: a shaped body with a shirt, trousers or a skirt, shoes, hair and animated folds."""

from dataclasses import dataclass

import numpy as np

from hi4d_jax.body.model import Body, Pose, pose_body
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes
from hi4d_jax.synthetic.scenes import ActorSpec

# Metres of clothing over the skin that is bound to these joints.
CLOTHING_THICKNESS = {(0, 3, 6, 9, 13, 14): 0.012, (16, 17): 0.009, (1, 2, 4, 5): 0.011, (7, 8, 10, 11): 0.007}
HAIR_THICKNESS = 0.014  # metres
FOLD_AMPLITUDE = 0.3  # relative to the thickness
FOLD_WAVE_COUNT = 3
SKIRT_RING_COUNT, SKIRT_SECTOR_COUNT = 12, 48
HIP_JOINTS, KNEE_JOINTS = [1, 2], [4, 5]


@dataclass(frozen=True)
class Person:
    """A body shape and its clothing."""

    body: Body
    betas: np.ndarray
    """(shape components,) coefficients."""
    thickness: np.ndarray
    """(vertices,) mean offset of clothing and hair from the skin, in metres."""
    fold_phases: np.ndarray
    """(vertices, FOLD_WAVE_COUNT) phases of the folds at frame 0, in radians."""
    has_skirt: bool

    def make_surface(self, pose: Pose, frame: int) -> Mesh:
        """Return the clothed surface in `pose`, in world coordinates. `frame` animates the folds and the skirt."""
        vertices, joints = pose_body(self.body, self.betas, pose)
        skin = Mesh.from_arrays(vertices, self.body.faces)
        phases = self.fold_phases + 0.12 * frame * np.arange(1, FOLD_WAVE_COUNT + 1)
        folds = np.sin(phases).sum(1) / np.sqrt(FOLD_WAVE_COUNT)
        offsets = self.thickness * (1 + FOLD_AMPLITUDE * folds)
        clothed = Mesh(skin.vertices + offsets[:, None] * skin.apply_smoothing(6).vertex_normals, skin.faces)
        if not self.has_skirt:
            return clothed
        return concatenate_meshes([clothed, _make_skirt(np.asarray(joints, float), frame)])


def _make_skirt(joints: np.ndarray, frame: int) -> Mesh:
    """Return a closed, pleated skirt from inside the waist to the knees, which swings independently of the pose."""
    swing = 0.025 * np.array([np.sin(0.35 * frame), 0, np.cos(0.27 * frame)])
    waist, hem = joints[3], joints[KNEE_JOINTS].mean(0) + swing
    lateral = joints[HIP_JOINTS[0]] - joints[HIP_JOINTS[1]]
    forward = np.cross(lateral, (waist - hem) / np.linalg.norm(waist - hem))
    sector_angles = np.arange(SKIRT_SECTOR_COUNT) * 2 * np.pi / SKIRT_SECTOR_COUNT
    length_fraction, angle = np.meshgrid(np.linspace(0, 1, SKIRT_RING_COUNT), sector_angles, indexing="ij")
    pleats = 0.06 * length_fraction * np.sin(8 * angle + 0.2 * frame)
    radius = (0.5 + 0.6 * np.sqrt(length_fraction)) * (1 + pleats)
    outline = np.cos(angle)[..., None] * lateral + 0.75 * np.sin(angle)[..., None] * forward
    vertices = waist + length_fraction[..., None] * (hem - waist) + radius[..., None] * outline
    indices = np.arange(angle.size).reshape(angle.shape)
    neighbors = np.roll(indices, -1, axis=1)
    faces = np.stack([indices[:-1], neighbors[:-1], neighbors[1:], indices[:-1], neighbors[1:], indices[1:]], axis=-1)
    return Mesh.from_arrays(vertices.reshape(-1, 3), faces.reshape(-1, 3)).fill_holes()


def _sample_betas(body: Body, actor: ActorSpec, rng: np.random.Generator) -> np.ndarray:
    """Return random shape coefficients, projected onto the actor's girth and stature."""
    template, directions = Mesh.from_arrays(body.template, body.faces), np.asarray(body.shape_directions)
    top_vertex, bottom_vertex = template.vertices[:, 1].argmax(), template.vertices[:, 1].argmin()
    stature_gradient = directions[top_vertex, 1] - directions[bottom_vertex, 1]
    squared_norm = stature_gradient @ stature_gradient
    volume_gradient = np.einsum("v,vd,vdb->b", template.vertex_areas, template.vertex_normals, directions)
    girth_direction = volume_gradient - (volume_gradient @ stature_gradient) / squared_norm * stature_gradient
    girth_direction /= np.linalg.norm(girth_direction)
    betas = rng.normal(0, 0.6, len(stature_gradient))
    betas += (actor.girth - betas @ girth_direction) * girth_direction
    stature_error = actor.stature - np.ptp(template.vertices[:, 1]) - betas @ stature_gradient
    betas += stature_error / squared_norm * stature_gradient
    return betas.astype(np.float32)


def make_person(body: Body, actor: ActorSpec, rng: np.random.Generator) -> Person:
    """Sample a body shape and clothing with the stature, girth and skirt that `actor` specifies."""
    weights, rest_vertices = np.asarray(body.weights), np.asarray(body.template)
    thickness = sum(
        rng.uniform(0.7, 1.3) * mean_thickness * weights[:, joints].sum(1)
        for joints, mean_thickness in CLOTHING_THICKNESS.items()
    )
    crown = rest_vertices[rest_vertices[:, 1].argmax()]
    hair_coverage = np.clip(((rest_vertices - crown) @ [0, 1, -0.8] + 0.1) / 0.04, 0, 1)
    thickness += HAIR_THICKNESS * weights[:, 15] * hair_coverage
    phases = rest_vertices @ rng.normal(0, 35, (3, FOLD_WAVE_COUNT)) + rng.uniform(0, 2 * np.pi, FOLD_WAVE_COUNT)
    return Person(body, _sample_betas(body, actor, rng), np.asarray(thickness), phases, actor.skirt)
