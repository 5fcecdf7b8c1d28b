import numpy as np

from hi4d_jax.annotate.contact import find_body_contact, find_instance_contact
from tests.annotate.spheres import capture_spheres, make_sphere


def test_find_contact_returns_the_partner_and_one_based_vertex_indices():
    bodies, instances = [make_sphere(x, 0.23) for x in (-0.24, 0.24, 1.2)], capture_spheres()[1]
    instance_contact = find_instance_contact(instances)
    first, _, third = find_body_contact(bodies, instances, instance_contact)
    tip = bodies[0].vertices[:, 0].argmax()
    assert first.partner[tip] == 1
    assert first.partner_vertex[tip] - 1 == bodies[1].vertices[:, 0].argmin()
    assert not third.partner_vertex.any() and not first.partner_vertex[bodies[0].vertices[:, 0] < -0.1].any()

    own, other, partner_vertex = instances[0].vertices, instances[1].vertices, instance_contact[0].partner_vertex
    distances, is_touching = instances[1].compute_distance(own), partner_vertex > 0
    assert is_touching[distances < 0.009].all() and not is_touching[distances > 0.011].any()
    assert np.linalg.norm(own[is_touching] - other[partner_vertex[is_touching] - 1], axis=1).max() < 0.014
