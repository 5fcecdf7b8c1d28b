"""Per-vertex contact between people, on instance meshes and on body meshes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hi4d_jax.annotate.labels import BACKGROUND_LABEL
from hi4d_jax.mesh.triangle_mesh import Mesh

MAX_CONTACT_DISTANCE = 0.01  # metres
SEARCH_RADIUS = 0.04  # metres to a vertex: on a coarse scan, the surface is much nearer than its vertices


@dataclass(frozen=True)
class Contact:
    """The contact of one person's mesh."""

    partner: np.ndarray
    """(V,) index of the person that each vertex touches, or `BACKGROUND_LABEL`."""
    partner_vertex: np.ndarray
    """(V,) 0 for no contact, or k for the partner's vertex k - 1."""


def _match_partner_vertices(partners: Sequence[np.ndarray], meshes: Sequence[Mesh]) -> list[Contact]:
    contacts = []
    for partner, mesh in zip(partners, meshes, strict=True):
        vertex = np.zeros(len(partner), np.int32)
        for other in np.unique(partner[partner != BACKGROUND_LABEL]):
            vertex[partner == other] = meshes[other].find_nearest_vertices(mesh.vertices[partner == other])[1] + 1
        contacts.append(Contact(partner.astype(np.int8), vertex))
    return contacts


def find_instance_contact(instances: Sequence[Mesh]) -> list[Contact]:
    """Find each person's vertices within `MAX_CONTACT_DISTANCE` of another person. Meshes are in metres."""
    partners = []
    for person, mesh in enumerate(instances):
        distances = np.full((len(instances), len(mesh.vertices)), np.inf)
        for other in set(range(len(instances))) - {person}:
            is_near = instances[other].find_nearest_vertices(mesh.vertices, SEARCH_RADIUS)[0] < SEARCH_RADIUS
            if is_near.any():
                distances[other, is_near] = np.abs(instances[other].compute_disc_distance(mesh.vertices[is_near])[0])
        partners.append(np.where(distances.min(0) < MAX_CONTACT_DISTANCE, distances.argmin(0), BACKGROUND_LABEL))
    return _match_partner_vertices(partners, instances)


def find_body_contact(
    bodies: Sequence[Mesh], instances: Sequence[Mesh], instance_contact: Sequence[Contact]
) -> list[Contact]:
    """Transfer contact from instance meshes to body meshes.

    A body lies inside the clothes, so each of its vertices takes the partner of the nearest instance vertex.

    Args:
        bodies: Each person's posed body mesh.
        instances: Each person's instance mesh, in the same coordinates.
        instance_contact: The result of `find_instance_contact(instances)`.

    Returns:
        Each body's contact, whose `partner_vertex` refers to the partner's body.
    """
    partners = [
        contact.partner[instance.find_nearest_vertices(body.vertices)[1]]
        for body, instance, contact in zip(bodies, instances, instance_contact, strict=True)
    ]
    return _match_partner_vertices(partners, bodies)
