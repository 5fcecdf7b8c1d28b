import numpy as np
import trimesh

from hi4d_jax.body.model import Pose, pose_body
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.scan.background import find_held_props
from hi4d_jax.synthetic.capture import simulate_capture
from hi4d_jax.synthetic.people import make_person
from hi4d_jax.synthetic.scenes import ActorSpec
from tests.scan.fixtures import convert_trimesh


def test_find_held_props_finds_a_ball_but_not_a_skirt_or_a_misfitted_arm(body):
    person = make_person(body, ActorSpec({}, 1.7, skirt=True), rng := np.random.default_rng(0))
    pose = Pose(np.zeros((24, 3), np.float32), np.zeros(3, np.float32))
    _vertices, joints = pose_body(body, person.betas, pose)
    center = np.asarray(joints[22]) + np.array([0, 0.12, 0])
    scan = simulate_capture(
        [person.make_surface(pose, 0), convert_trimesh(trimesh.creation.icosphere(3, 0.12), center)], 0.012, rng
    )[0]
    pose.rotations[17, 2] = 1.2
    model = Mesh.from_arrays(pose_body(body, person.betas, pose)[0], body.faces)
    props = find_held_props(scan, model.compute_distance(scan.vertices), [model])
    on_ball = np.linalg.norm(scan.vertices - center, axis=1) < 0.13
    assert props[on_ball].mean() > 0.8 and not props[~on_ball].any()
