"""RGB colours for labels and heat maps. The first two people have Hi4D's colours."""

import numpy as np
from PIL import ImageColor

_PERSON_HEX_COLORS = ("#1c78ff", "#ffa31c", "#3cbe6e", "#dc468c", "#966ee6", "#28c8d2", "#c8c828", "#a06e46")
PERSON_COLORS = np.array([ImageColor.getrgb(color) for color in _PERSON_HEX_COLORS], np.uint8)
SCAN_COLOR = np.array([205, 205, 205], np.uint8)
WARNING_COLOR = np.array([225, 25, 45], np.uint8)
LABEL_COLORS = np.vstack([PERSON_COLORS, SCAN_COLOR])
"""Indexed by label. `BACKGROUND_LABEL` selects the last row, which is grey."""


def apply_heat_colormap(values: np.ndarray) -> np.ndarray:
    """Map values to (..., 3) uint8 colours: grey at 0, through yellow, to red at 1."""
    stops = np.array([SCAN_COLOR, (255, 215, 70), WARNING_COLOR])
    return np.stack([np.interp(values, (0, 0.35, 1), channel) for channel in stops.T], axis=-1).astype(np.uint8)
