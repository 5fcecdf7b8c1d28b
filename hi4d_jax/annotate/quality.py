"""Estimates of the reliability of one frame's labels and hidden surface, without ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from hi4d_jax.annotate.cutters import get_bridge_width
from hi4d_jax.annotate.labels import Labels
from hi4d_jax.scan.frame import Scan

MEDIAN_TO_STD = 1.4826  # of absolute errors that are normally distributed
MAX_AMBIGUOUS_DISTANCE = 0.05  # metres: further from every other person, a poor fit does not affect the label
BRIDGE_FRACTION = 0.6  # of the bridge width: nearer to a second person, the scan need not match either avatar
# The shape step inflates an avatar over another person's hand, but cannot match the normals of the fingers. A smooth
# bulge that an avatar lacks is further away than such a hand, and harmless.
MIN_MISALIGNED_DISTANCE, MAX_MISALIGNED_COSINE = 0.003, 0.8  # metres, and the cosine between the normals
MAX_NOISE_MULTIPLE = 3.0  # a noisy rig raises MIN_MISALIGNED_DISTANCE to this many standard deviations
MIN_OUTLIER_DISTANCE = 0.02  # metres, whatever the normals
MIN_UNEXPLAINED_DISTANCE = 0.03  # metres
MAX_CONFLICT_DISTANCE = 0.1  # metres from a second person
MIN_CONFLICT_DEPTH, MIN_CONFLICT_HEIGHT = 0.012, 0.035  # metres inside and outside the avatars, of unseen scan
HAND_RADIUS = 0.15  # metres from its centre
HAND_WEIGHT = 3  # a hand that is off by one finger is mostly occluded: a third of its mislabelled area is uncertain
MAX_OWN_HAND_DISTANCE = 0.02  # metres from a second person: further out, surface labelled as a hand's owner hides none
CHECK_THRESHOLD_CM2 = 95.0  # of uncertain area, for the user to check the frame
CONFLICT_THRESHOLD_CM2 = 150.0  # of conflicting area, for the same
CLOTH_THRESHOLD_CM2 = 1000.0  # of hidden, loose cloth, for the same
RETRY_THRESHOLD_CM2 = 60.0  # for a return pass to track the frame again
LOST_THRESHOLD_CM2 = 1200.0  # about a forearm with its hand
LOST_UNEXPLAINED_FRACTION = 0.12
CM2_PER_MM = 40.0  # the uncertain area that costs as much as one millimetre of mean fit distance


@dataclass(frozen=True)
class FitErrors:
    """Where the avatars fail to explain a scan. Arrays hold square metres for each vertex of `Scan.mesh`."""

    observed: np.ndarray
    """All of the people's area, weighted by its evidence."""
    unexplained: np.ndarray
    """Observed area far from every avatar."""
    uncertain: np.ndarray
    """Poorly fitted, observed area that could belong to another person. It has more weight near a hand."""
    conflicting: np.ndarray
    """Unobserved area near a second person that is too far from the avatars to be a bridge between them."""
    noise: float
    """The robust standard deviation of the observed scan about the avatars, in metres."""

    @classmethod
    def from_labels(cls, scan: Scan, labels: Labels, hands: Sequence[np.ndarray], bridge_width: float) -> Self:
        """Classify the poorly fitted vertices.

        Args:
            scan: The frame.
            labels: The result of `label_scan`.
            hands: For each person, the (N, 3) centres of their hands, in internal coordinates.
            bridge_width: `weights.web`, in metres.
        """
        area, distance = scan.mesh.vertex_areas * np.any(scan.person_components, axis=0), labels.fit_distance
        observed = area * np.maximum(labels.evidence, 1e-6)
        noise = MEDIAN_TO_STD * float(np.quantile(distance, 0.5, weights=observed, method="inverted_cdf"))
        is_off_bridge = labels.second_distance > BRIDGE_FRACTION * get_bridge_width(bridge_width)
        is_ambiguous = is_off_bridge & (labels.second_distance < np.maximum(MAX_AMBIGUOUS_DISTANCE, 3 * distance))
        is_off_surface = distance > max(MIN_MISALIGNED_DISTANCE, MAX_NOISE_MULTIPLE * noise)
        is_misaligned = is_off_surface & (labels.normal_cosine < MAX_MISALIGNED_COSINE)
        is_uncertain = is_ambiguous & ~labels.is_cavity & (is_misaligned | (distance > MIN_OUTLIER_DISTANCE))
        is_near_hand, uncertain = np.zeros_like(is_uncertain), observed * is_uncertain
        for person, centers in enumerate(hands):
            is_candidate = is_uncertain & ((labels.person != person) | (labels.second_distance < MAX_OWN_HAND_DISTANCE))
            is_near_hand[is_candidate] |= (cdist(scan.mesh.vertices[is_candidate], centers) < HAND_RADIUS).any(1)
        is_conflicting = distance > np.where(labels.is_cavity, MIN_CONFLICT_DEPTH, MIN_CONFLICT_HEIGHT)
        is_conflicting &= labels.second_distance < np.maximum(MAX_CONFLICT_DISTANCE, 3 * distance)
        return cls(
            observed=observed,
            unexplained=observed * (distance > MIN_UNEXPLAINED_DISTANCE),
            uncertain=uncertain * np.where(is_near_hand, HAND_WEIGHT, 1),
            conflicting=(area - observed) * is_conflicting,
            noise=noise,
        )


@dataclass(frozen=True)
class FrameQuality:
    """How well the avatars explain one scan. `FitErrors` defines the areas."""

    fit_mm: float
    """The mean distance from the observed scan to the avatars."""
    unexplained_fraction: float
    """Of the observed area."""
    uncertain_cm2: float
    violated_pin_count: int
    """The number of pins that disagree with the avatars. The labels follow the pins regardless."""
    conflicting_cm2: float = 0.0
    noise_mm: float | None = None
    """None in frames of releases that did not measure it."""
    hidden_cloth_cm2: float = 0.0
    hidden_hand_count: int = 0
    """These two are from `Occlusions`, so they are zero until the scan is cut."""

    @classmethod
    def from_errors(cls, errors: FitErrors, labels: Labels) -> Self:
        """Sum the `errors` of a frame with `labels`."""
        return cls(
            fit_mm=1e3 * float(np.average(labels.fit_distance, weights=errors.observed)),
            unexplained_fraction=float(errors.unexplained.sum() / errors.observed.sum()),
            uncertain_cm2=1e4 * float(errors.uncertain.sum()),
            violated_pin_count=len(labels.violated_pins),
            conflicting_cm2=1e4 * float(errors.conflicting.sum()),
            noise_mm=1e3 * errors.noise,
        )

    @property
    def cost(self) -> float:
        """The scalar by which two solutions for one frame are compared. Lower is better."""
        return self.uncertain_cm2 + self.conflicting_cm2 + CM2_PER_MM * self.fit_mm

    @property
    def is_lost(self) -> bool:
        """Whether tracking has lost a limb or more."""
        return self.unexplained_fraction > LOST_UNEXPLAINED_FRACTION or self.uncertain_cm2 > LOST_THRESHOLD_CM2

    @property
    def has_uncertain_labels(self) -> bool:
        """Whether so much area is uncertain that some of it is probably mislabelled."""
        return self.uncertain_cm2 > CHECK_THRESHOLD_CM2

    @property
    def has_uncertain_surface(self) -> bool:
        """Whether so much area conflicts that the hidden surface is probably wrong."""
        return self.conflicting_cm2 > CONFLICT_THRESHOLD_CM2

    @property
    def has_hidden_cloth(self) -> bool:
        """Whether so much loose cloth is hidden that some of it is probably a centimetre off."""
        return self.hidden_cloth_cm2 > CLOTH_THRESHOLD_CM2

    @property
    def needs_check(self) -> bool:
        """Whether the report should ask the user to check the frame."""
        is_misfitted = self.is_lost or self.has_uncertain_labels or self.has_uncertain_surface
        return is_misfitted or self.has_hidden_cloth or self.hidden_hand_count > 0 or self.violated_pin_count > 0

    @property
    def is_uncertain(self) -> bool:
        """Whether a return pass should track the frame again."""
        return self.needs_check or self.uncertain_cm2 > RETRY_THRESHOLD_CM2


def assess_frame(scan: Scan, labels: Labels, hands: Sequence[np.ndarray], bridge_width: float) -> FrameQuality:
    """Measure the fit of the avatars. The arguments are those of `FitErrors.from_labels`."""
    return FrameQuality.from_errors(FitErrors.from_labels(scan, labels, hands, bridge_width), labels)
