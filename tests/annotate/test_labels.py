import numpy as np
import trimesh

from hi4d_jax.annotate.labels import label_scan
from hi4d_jax.annotate.quality import assess_frame
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes
from hi4d_jax.scan.frame import Scan
from hi4d_jax.synthetic.capture import BRIDGE_WIDTH, simulate_capture
from tests.annotate.spheres import NO_HANDS, SPHERES, capture_spheres, make_sphere


def test_label_scan_assigns_an_unmodeled_finger_to_its_connected_hand():
    finger = trimesh.creation.cylinder(0.014, segment=[[-0.24, 0.22, 0], [0.15, 0.29, 0]]).subdivide_to_size(0.01)
    people = [concatenate_meshes([SPHERES[0], Mesh.from_arrays(finger.vertices, finger.faces)]), SPHERES[1]]
    scan = Scan.from_mesh(simulate_capture(people, 0.008, np.random.default_rng(0))[0])
    labels, (x, y, _) = label_scan(scan, SPHERES[:2]), scan.mesh.vertices.T
    tip = (x > 0.05) & (y > 0.26)
    assert tip.sum() > 20 and not labels.person[tip].any() and not labels.confidence[tip].any()
    assert labels.person[(x > 0.05) & (y < 0.22)].all()


def test_label_scan_follows_pins_and_a_violated_pin_flags_the_frame():
    vertex = int(capture_spheres()[0].vertices[:, 0].argmin())
    for person, is_violated in ((0, False), (1, True)):
        scan = Scan.from_mesh(capture_spheres()[0], pins={vertex: person})
        labels = label_scan(scan, SPHERES)
        assert labels.person[scan.file_index[vertex]] == person
        assert assess_frame(scan, labels, NO_HANDS, BRIDGE_WIDTH).needs_check == is_violated


def test_label_scan_assigns_a_cavity_to_the_person_around_it():
    cavity = make_sphere(-0.065, 0.035)  # nearer to the second sphere's surface than to the first's
    avatars = [SPHERES[0], make_sphere(0.225)]
    fused = simulate_capture(avatars, 0.01, np.random.default_rng(0))[0]
    scan = Scan.from_mesh(concatenate_meshes([fused, Mesh(cavity.vertices, cavity.faces[:, ::-1])]))
    labels, lining = label_scan(scan, avatars), scan.file_index[len(fused.vertices) :]
    assert not labels.person[lining].any() and labels.is_cavity[lining].all()
    assert not labels.is_cavity[scan.file_index[: len(fused.vertices)]].any()
