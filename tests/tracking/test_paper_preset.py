"""Tracking with the settings of configs/paper.yaml, at reduced sizes."""

from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import trimesh
import yaml

from hi4d_jax import AvatarConfig, Config, SoloConfig, TrackingConfig, Weights
from hi4d_jax.avatar.model import initialize_avatar
from hi4d_jax.body.model import Pose
from hi4d_jax.fitting.correspondences import sample_scan
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.scan.frame import Scan
from hi4d_jax.tracking.network_step import refine_networks
from hi4d_jax.tracking.tracker import Tracker, stack_trees
from tests.tracking.scenes import BACK_TO_BACK, make_standing_pose


@pytest.fixture(scope="module")
def paper_config(config):
    settings = yaml.safe_load((Path(__file__).parents[2] / "configs/paper.yaml").read_text())
    settings["tracking"] |= {"vertices": config.tracking.vertices, "pose_samples": 2048, "rounds": 2, "shape_steps": 10}
    sections = {"avatar": AvatarConfig, "solo_avatar": SoloConfig, "tracking": TrackingConfig, "weights": Weights}
    return Config(**settings | {name: section(**settings[name]) for name, section in sections.items()})


def test_paper_preset_follows_a_small_motion_and_inflates_the_avatar(avatar, body, paper_config):
    tracker, pose = Tracker([avatar], [body], BACK_TO_BACK[:1], paper_config), make_standing_pose(0.08, 0.12)
    surface = tracker.pose_unrefined(stack_trees([pose]))[0]
    scan = Mesh(surface.vertices + 0.005 * surface.vertex_normals, surface.faces)
    state = tracker.make_static_state(stack_trees(BACK_TO_BACK[:1]))
    state, diagnostics = tracker.step(state, tracker.sample(Scan.from_mesh(scan)))
    assert scan.compute_distance(tracker.meshes(diagnostics)[0].vertices).mean() < 0.003
    np.testing.assert_allclose(state.pose.current.translation[0], pose.translation, atol=0.01)
    assert not state.shape.displacement.any()


def test_refine_networks_moves_the_snarf_level_set_towards_the_scan(tracker, body, paper_config):
    """The untrained field is a sphere inside the scan. Its gradient is zero unless the search finds roots."""
    assert paper_config.avatar.network == "snarf"
    avatar = initialize_avatar(body, np.zeros(10, np.float32), paper_config.avatar.network)
    pose = Pose(avatar.skeleton.canonical, jnp.array([0.5, 0, 0]))
    templates = jax.tree.map(lambda x: x[:1], tracker.templates)
    templates = templates.replace(avatar=stack_trees([avatar]), cloud=templates.cloud.subsample(16))
    sphere = trimesh.creation.icosphere(2, radius=2.0)
    points_canonical = sphere.vertices + np.asarray(avatar.body_distance.center)
    scan = sample_scan(Mesh.from_arrays(points_canonical + np.asarray(pose.translation), sphere.faces), 256, 1.0)
    scan, sizes = scan.subsample(64), replace(paper_config.tracking, shape_steps=5)

    @jax.jit
    def compute_field_values(avatar):
        return avatar.compute_distance(points_canonical, None, pose.rotations)

    networks, _ = jax.jit(refine_networks, static_argnums=5)(
        templates, templates.avatar.shape_params, stack_trees([pose]), scan, paper_config.weights, sizes
    )
    refined = avatar.replace(shape_params=jax.tree.map(lambda x: x[0], networks))
    assert np.abs(compute_field_values(refined)).mean() < 0.8 * compute_field_values(avatar).mean()
