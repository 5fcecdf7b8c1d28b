"""From the tracker's output for one frame to its labels and quality."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from hi4d_jax.annotate.bridges import measure_bridge_spread
from hi4d_jax.annotate.labels import Labels, label_scan
from hi4d_jax.annotate.quality import FrameQuality, assess_frame
from hi4d_jax.errors import TrackingLostError
from hi4d_jax.fitting.correspondences import ScanSamples
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.pipeline.prefetch import DispatchedFrame, convert_bodies
from hi4d_jax.pipeline.reader import SequenceReader
from hi4d_jax.results.estimates import EstimateMetadata, FrameEstimate
from hi4d_jax.scan.background import find_held_props
from hi4d_jax.scan.frame import Scan
from hi4d_jax.tracking.state import TrackState
from hi4d_jax.tracking.template import split_vertex_values
from hi4d_jax.tracking.tracker import Tracker

LANDMARK_COUNT = 512
MIN_JUMP_DISTANCE = 0.3  # metres from one frame to the next


@dataclass(frozen=True)
class TrackedFrame:
    """One pass's estimate for one frame, in internal coordinates."""

    index: int
    direction: int
    """1 or -1, or 0 in the start frame."""
    scan: Scan
    samples: ScanSamples
    state: TrackState
    """From which the pass continues."""
    landmarks: np.ndarray
    """(people, LANDMARK_COUNT, 3) avatar vertices, by which two passes are compared."""
    quality: FrameQuality
    estimate: FrameEstimate
    prop_cm2: float
    """The area that was taken for held props."""

    @property
    def has_suspect_prop(self) -> bool:
        """Whether a prop was found right after a jump, when it is more likely a body part that tracking lost."""
        poses = self.state.pose
        distances = np.linalg.norm(np.subtract(poses.current.translation, poses.previous.translation), axis=-1)
        return self.prop_cm2 > 0 and bool(distances.max() > MIN_JUMP_DISTANCE)


def label_with_props(scan: Scan, avatars: Sequence[Mesh], evidence: Sequence[np.ndarray]) -> tuple[Scan, Labels]:
    """Return the scan with any held prop as background, and its labels. The arguments are those of `label_scan`."""
    labels = label_scan(scan, avatars, evidence)
    is_prop = find_held_props(scan.mesh, labels.fit_distance * np.any(scan.person_components, axis=0), avatars)
    if is_prop.any() and len((cleaned := scan.remove_background(is_prop)).person_components) >= len(
        scan.person_components
    ):
        return cleaned, label_scan(cleaned, avatars, evidence)
    return scan, labels


def label_frame(reader: SequenceReader, tracker: Tracker, frame: DispatchedFrame, direction: int) -> TrackedFrame:
    """Wait for the device to finish `frame`, then label the scan and assess the fit.

    Raises:
        TrackingLostError: The tracker's output is not finite.
    """
    loaded, stopwatch = frame.loaded, frame.loaded.stopwatch
    with stopwatch.measure_time("track"):
        diagnostics = jax.device_get(frame.diagnostics)
    if not all(np.isfinite(values).all() for values in jax.tree.leaves(diagnostics)):
        raise TrackingLostError(
            f"Tracking diverged at {reader.get_path(loaded.index)}. Move the weights nearer their defaults."
        )
    with stopwatch.measure_time("label"):
        avatars, bodies = tracker.meshes(diagnostics), convert_bodies(tracker.bodies, frame.bodies)
        scan, labels = label_with_props(loaded.scan, avatars, split_vertex_values(diagnostics.evidence, avatars))
        hands = [body.hand_centers for body in bodies]
        quality = assess_frame(scan, labels, hands, reader.config.weights.web)
    bridge_spread, seam_area = measure_bridge_spread(scan.mesh, labels)
    metadata = EstimateMetadata(
        direction=direction,
        losses={name: float(value) for name, value in diagnostics.losses.items()},
        restart_count=int(diagnostics.restarts),
        seconds=dict(stopwatch.seconds),
        bridge_width=float(diagnostics.rig.bridge_width),
        bridge_sample_count=float(diagnostics.rig.sample_count),
        bridge_spread=bridge_spread,
        seam_area=seam_area,
    )
    estimate = FrameEstimate(frame.state, diagnostics.mesh_rotations, diagnostics.coverage, metadata)
    landmarks = diagnostics.vertices[:, :LANDMARK_COUNT].copy()
    prop_cm2 = 1e4 * (loaded.scan.people.area - scan.people.area)
    return TrackedFrame(
        loaded.index, direction, scan, loaded.samples, frame.state, landmarks, quality, estimate, prop_cm2
    )
