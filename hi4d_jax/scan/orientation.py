"""Detection of the up axis: from a floor, else from the shape of standing people, else from a fitted body."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hi4d_jax.geometry.coordinates import UP_ROTATIONS
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.scan.background import find_floor_vertices
from hi4d_jax.scan.body_estimate import BodyEstimator
from hi4d_jax.scan.frame import MIN_PERSON_AREA, weld_scan

UP_VECTORS = {up: rotation[1] for up, rotation in UP_ROTATIONS.items()}
MAX_FLOOR_CLEARANCE = 0.5  # metres below the people: a plane that is further away is a wall
MIN_STANDING_HEIGHT = 1.4  # metres
END_BAND = (0.15, 0.55)  # metres from either end of a standing person: the lower legs, or the neck and the chest
LEG_THICKNESS = (0.021, 0.036)  # metres of volume over area, which is half a limb's radius: raised arms have less
CHEST_THICKNESS = (0.036, 0.07)  # legs have less, and a gown has more
MIN_THICKNESS_RATIO = 1.3
MAX_LYING_HEIGHT = 1.2  # metres
ZERO_TOLERANCE = 0.025  # metres from the plane through the source origin
MAX_SOLE_HEIGHT, MIN_SOLE_COSINE, MIN_SOLE_AREA = 0.04, 0.9, 0.015  # metres, with the vertical, and square metres
MAX_GROUND_VARIATION = 0.1  # metres between the lowest points of different frames
MIN_UPRIGHT_COSINE = 0.9
MAX_BODY_FIT_MM = 100.0  # one body fits two fused people to about 60 mm


@dataclass(frozen=True)
class Foreground:
    """One frame without its floor, in metres along the source axes."""

    mesh: Mesh
    floor_axes: list[str]
    """The up axes for which the people are on a floor. A wall that they lean on counts too."""
    components: list[Mesh]
    """The connected components that are large enough to be people, facing outwards, by decreasing longest side."""

    @classmethod
    def from_mesh(cls, raw: Mesh, unit: float, axes: Sequence[str]) -> Self:
        """Weld a mesh that has `unit` metres per unit, and remove the floors that it has for any of the up `axes`."""
        mesh = weld_scan(Mesh(unit * raw.vertices, raw.faces))[0]
        if not len(mesh.faces):
            return cls(mesh, [], [])
        masks = {up: find_floor_vertices(Mesh(mesh.vertices @ UP_ROTATIONS[up].T, mesh.faces)) for up in axes}
        foreground = mesh.extract_subset(~np.any(list(masks.values()), axis=0))
        components = foreground.split_components(MIN_PERSON_AREA) if len(foreground.faces) else []
        components = [c if c.volume >= 0 else Mesh.from_arrays(c.vertices, c.faces[:, ::-1]) for c in components]
        components.sort(key=lambda component: -compute_extent(component).max())
        floors = {up: floor for up, mask in masks.items() if len((floor := mesh.extract_subset(mask)).faces)}
        floor_axes = [up for up, floor in floors.items() if not components or _is_on_floor(components[0], floor, up)]
        return cls(foreground, floor_axes, components)

    def compute_height_range(self, up: str) -> tuple[float, float]:
        """Return the lowest and the highest coordinate of the components along an up axis."""
        heights = np.concatenate([component.vertices @ UP_VECTORS[up] for component in self.components])
        return heights.min(), heights.max()


def compute_extent(mesh: Mesh) -> np.ndarray:
    """Return the (3,) size of the bounding box of the referenced vertices."""
    return np.ptp(mesh.vertices[mesh.vertex_areas > 0], axis=0)


def _is_on_floor(component: Mesh, floor: Mesh, up: str) -> bool:
    """Return whether a plane lies just under a component, which the side of a crate does not."""
    points, floor_points = (
        mesh.vertices @ UP_ROTATIONS[up].T for mesh in (component, floor.extract_largest_component())
    )
    center, low, high = points.mean(0), floor_points.min(0), floor_points.max(0)
    return ((low < center) & (center < high))[[0, 2]].all() and points[:, 1].min() - high[1] < MAX_FLOOR_CLEARANCE


def _measure_end_thickness(solid: Mesh, direction: np.ndarray) -> float:
    """Return volume over area within `END_BAND` of the lowest point along `direction`, by the divergence theorem."""
    heights = (solid.vertices @ direction).take(solid.faces.T).mean(0)
    heights -= heights.min()
    area = solid.face_areas[(heights > END_BAND[0]) & (heights < END_BAND[1])].sum()
    return abs(heights.clip(*END_BAND) @ (solid.face_vectors @ direction)) / max(area, 1e-9)


def _is_standing(frames: Sequence[Foreground], up: str) -> bool:
    """Return whether every frame has tall components, with legs at the bottom and a chest at the top on average."""
    direction = UP_VECTORS[up]
    tall = [[c for c in frame.components if np.ptp(c.vertices @ direction) > MIN_STANDING_HEIGHT] for frame in frames]
    # The outstretched arm of a pair can look like a leg, so the axis must also be the longest in some frame.
    if not all(tall) or not any(direction[compute_extent(frame.components[0]).argmax()] for frame in frames):
        return False
    solids = [component.fill_holes() for components in tall for component in components]
    bottom, top = (np.mean([_measure_end_thickness(solid, sign * direction) for solid in solids]) for sign in (1, -1))
    has_legs, has_chest = LEG_THICKNESS[0] < bottom < LEG_THICKNESS[1], CHEST_THICKNESS[0] < top < CHEST_THICKNESS[1]
    return bool(has_legs and has_chest and top > MIN_THICKNESS_RATIO * bottom)


def _has_soles(component: Mesh, direction: np.ndarray) -> bool:
    solid = component.fill_holes()
    heights, projected_areas = solid.vertices @ direction, np.abs(solid.face_vectors @ direction)
    is_low = heights.take(solid.faces.T).max(0) < heights.min() + MAX_SOLE_HEIGHT
    return projected_areas[is_low & (projected_areas > MIN_SOLE_COSINE * solid.face_areas)].sum() > MIN_SOLE_AREA


def _is_lying_at_zero(frame: Foreground, up: str) -> bool:
    """Return whether the people lie on the plane at height zero, with no sign that they stand along their long axis."""
    low, high = frame.compute_height_range(up)
    long_axis = "xyz"[compute_extent(frame.components[0]).argmax()]
    if abs(low) > ZERO_TOLERANCE or high > MAX_LYING_HEIGHT or long_axis == up:
        return False
    if np.abs(frame.compute_height_range(long_axis)).min() < ZERO_TOLERANCE:
        return False
    return not any(_has_soles(frame.components[0], sign * UP_VECTORS[long_axis]) for sign in (1, -1))


def _fit_up_axis(frames: Sequence[Foreground], axes: Sequence[str], estimate_body: BodyEstimator) -> str:
    """Return the axis along which fitted bodies stand, or the first of `axes` if no body fits."""
    # People who lie down or do a handstand point along other axes, but only the true ground keeps its height.
    has_steady_ground = {
        up: np.ptp([frame.compute_height_range(up)[0] for frame in frames]) < MAX_GROUND_VARIATION for up in axes
    }
    scores: dict[str, float] = {}
    for frame in frames:
        estimates = map(estimate_body, frame.components[:2])
        if body := next((body for body in estimates if body.fit_mm < MAX_BODY_FIT_MM and not body.is_prop), None):
            cosines = {up: float(body.direction @ UP_VECTORS[up]) for up in axes}
            best = max(cosines, key=cosines.__getitem__)
            if cosines[best] > MIN_UPRIGHT_COSINE and has_steady_ground[best]:
                return best
            scores[best] = scores.get(best, 0) + cosines[best]
    return max(scores, key=lambda up: (has_steady_ground[up], scores[up]), default=axes[0])


def detect_up_axis(frames: Sequence[Foreground], axes: Sequence[str], estimate_body: BodyEstimator) -> str:
    """Choose the up axis of a clip.

    Args:
        frames: A few frames that are spread over the clip.
        axes: The candidate keys of `UP_ROTATIONS`. The first is the default, for scans without evidence.
        estimate_body: Called only if neither a floor nor the shape of the people is decisive, as it takes seconds.
    """
    frames = [frame for frame in frames if frame.components]
    if floor_counts := Counter(up for frame in frames for up in frame.floor_axes):
        axes = [up for up in axes if floor_counts[up] == max(floor_counts.values())]
    if len(axes) == 1 or not frames:
        return axes[0]
    lying_axes = [up for up in axes if up in ("y", "z") and all(_is_lying_at_zero(frame, up) for frame in frames)]
    if len(decisive_axes := lying_axes or [up for up in axes if _is_standing(frames, up)]) == 1:
        return decisive_axes[0]
    return _fit_up_axis(frames, axes, estimate_body)
