"""Removal of the debris and the enclosed cavities that marching cubes leaves in a surface."""

from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes

MIN_COMPONENT_AREA = 0.001  # square metres
MIN_COMPONENT_VOLUME = 2e-5  # cubic metres; this also removes enclosed cavities, whose volume is negative


def extract_outer_surface(mesh: Mesh, min_volume: float = MIN_COMPONENT_VOLUME) -> Mesh:
    """Return the components of a closed mesh that enclose more than `min_volume` cubic metres."""
    components = mesh.split_components(MIN_COMPONENT_AREA)
    return concatenate_meshes([component for component in components if component.volume > min_volume])
