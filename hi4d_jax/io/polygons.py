"""Triangulating the polygons of PLY and OFF files."""

import numpy as np


def triangulate_polygons(sizes: np.ndarray) -> np.ndarray:
    """Triangulate polygons in the order by which stored face labels are indexed.

    That order is: triangles, the first half of each quad, the second half of each quad, and fans of larger polygons.

    Args:
        sizes: (P,) number of corners of each polygon. Polygons with fewer than three are omitted.

    Returns:
        (F, 3) indices into the concatenated corners.
    """
    starts = np.cumsum(sizes) - sizes
    triangles, quads = starts[sizes == 3, None], starts[sizes == 4, None]
    fan_sizes = sizes[sizes > 4] - 2
    hubs = np.repeat(starts[sizes > 4], fan_sizes)
    seconds = hubs + 1 + np.arange(len(hubs)) - np.repeat(np.cumsum(fan_sizes) - fan_sizes, fan_sizes)
    first_half, second_half = np.array([[0, 1, 2], [2, 3, 0]])
    return np.r_[triangles + first_half, quads + first_half, quads + second_half, np.c_[hubs, seconds, seconds + 1]]
