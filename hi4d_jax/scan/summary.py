"""Per-frame summaries of a clip, and what follows from them: truncated files, static props and identities."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from hi4d_jax.scan.frame import Scan
from hi4d_jax.scan.truncation import Completeness, is_truncated

NEIGHBOR_COUNT = 5  # frames on each side
MAX_STATIC_DISPLACEMENT = 0.005  # metres


@dataclass(frozen=True)
class FrameSummary:
    """The statistics of one frame that stay in memory. Lengths are in internal coordinates."""

    centers: np.ndarray
    """(components, 3) centroids of `Scan.person_components`."""
    area: float
    """The total area of those components."""
    bounds: np.ndarray
    """(2, 3) minimum and maximum corner of their bounding box."""
    file_vertex_count: int
    """The number of vertices in the file."""
    completeness: Completeness = field(default_factory=Completeness)

    @classmethod
    def from_scan(cls, scan: Scan) -> Self:
        """Summarize a scan that has at least one person component."""
        areas, vertices, people = scan.mesh.vertex_areas, scan.mesh.vertices, scan.people.vertices
        centers = np.array([np.average(vertices[mask], axis=0, weights=areas[mask]) for mask in scan.person_components])
        bounds = np.array([people.min(0), people.max(0)])
        return cls(centers, scan.people.area, bounds, len(scan.file_index), Completeness.from_scan(scan))


def find_truncated_frames(summaries: Sequence[FrameSummary]) -> list[bool]:
    """Return, for each frame, whether its file ends within the list of faces, compared with the frames around it."""
    frames = [summary.completeness for summary in summaries]
    return [
        is_truncated(frame, frames[max(k - NEIGHBOR_COUNT, 0) : k] + frames[k + 1 : k + 1 + NEIGHBOR_COUNT])
        for k, frame in enumerate(frames)
    ]


def find_static_components(summaries: Sequence[FrameSummary]) -> list[tuple[int, int]]:
    """Find the components that have the same centroid in two or more frames, and no other centroid ever near it.

    Returns:
        The frame index and the component index of each.
    """
    frame = int(np.argmax([len(summary.centers) for summary in summaries]))
    distances = np.array([cdist(summaries[frame].centers, summary.centers).min(1) for summary in summaries])
    is_unmoved, is_absent = distances < MAX_STATIC_DISPLACEMENT, distances > 20 * MAX_STATIC_DISPLACEMENT
    is_static = (is_unmoved.sum(0) > 1) & (is_unmoved | is_absent).all(0)
    return [(frame, component) for component in np.flatnonzero(is_static).tolist()]


def find_true_ranges(mask: Sequence[bool] | np.ndarray) -> list[range]:
    """Return the maximal index ranges over which `mask` is true."""
    edges = np.flatnonzero(np.diff(np.r_[False, mask, False]))
    return [range(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def select_training_frames(is_contact_free: np.ndarray, max_count: int, preferred_frame: int = -1) -> list[int]:
    """Select evenly spaced frames from one contact-free range.

    Args:
        is_contact_free: (frames,) mask, with at least one true value.
        max_count: The maximum number of frames.
        preferred_frame: Use the range that contains this index. If none does, the longest range is used.

    Returns:
        Frame indices, starting from the end of the range that has more of the clip beyond it.
    """
    frames = max(find_true_ranges(is_contact_free), key=lambda frames: (preferred_frame in frames, len(frames)))
    selected = np.rint(np.linspace(frames[0], frames[-1], min(max_count, len(frames)))).astype(int).tolist()
    return selected[::-1] if len(is_contact_free) - frames.stop >= frames.start else selected


def match_identities(summaries: Sequence[FrameSummary], frames: Sequence[int]) -> list[np.ndarray]:
    """Follow people through a contact-free range by their centroids.

    Args:
        summaries: Every frame of the clip.
        frames: Frame indices within one contact-free range. People are numbered by increasing X in the earliest.

    Returns:
        For each of `frames`, the (people,) index of each person's component.
    """
    first, last = min(frames), max(frames)
    components = {first: np.argsort(summaries[first].centers[:, 0])}
    for frame in range(first + 1, last + 1):
        previous_centers = summaries[frame - 1].centers[components[frame - 1]]
        components[frame] = linear_sum_assignment(cdist(previous_centers, summaries[frame].centers, "sqeuclidean"))[1]
    return [components[frame] for frame in frames]
