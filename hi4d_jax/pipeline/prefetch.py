"""Keeping the disk and the device one frame ahead of the host."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import jax
from jaxtyping import Array

from hi4d_jax.annotate.frame import PosedBody
from hi4d_jax.body.model import Body, BodyParams, Pose, pose_body
from hi4d_jax.fitting.correspondences import ScanSamples
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.pipeline.reader import SequenceReader
from hi4d_jax.progress import Stopwatch
from hi4d_jax.scan.frame import Scan
from hi4d_jax.tracking.loop import Diagnostics
from hi4d_jax.tracking.state import TrackState
from hi4d_jax.tracking.tracker import Tracker

type DeviceBody = tuple[BodyParams, tuple[Array, Array]]
"""One person's parameters, and their body's vertices and joints."""


@dataclass(frozen=True)
class LoadedFrame:
    """A scan, with its samples on the device and the timings of the work on it so far."""

    index: int
    scan: Scan
    samples: ScanSamples
    stopwatch: Stopwatch


@dataclass(frozen=True)
class DispatchedFrame:
    """The output of Algorithm 1 for one frame. The device may still be computing its arrays."""

    loaded: LoadedFrame
    input_state: TrackState
    state: TrackState
    diagnostics: Diagnostics
    bodies: list[DeviceBody]


@jax.jit
def pose_bodies(bodies: list[Body], betas: Array, poses: Pose) -> list[DeviceBody]:
    """Pose each of `bodies` with its row of `betas` and `poses`, on the device."""
    fits = [BodyParams(Pose(poses.rotations[p], poses.translation[p]), betas[p]) for p in range(len(bodies))]
    return [(fit, pose_body(body, fit.betas, fit.pose)) for body, fit in zip(bodies, fits, strict=True)]


def convert_bodies(bodies: list[Body], posed_bodies: list[DeviceBody]) -> list[PosedBody]:
    """Copy the result of `pose_bodies` to the host."""
    return [
        PosedBody(fit, Mesh.from_arrays(vertices, body.faces), joints.astype(float))
        for body, (fit, (vertices, joints)) in zip(bodies, jax.device_get(posed_bodies), strict=True)
    ]


class FramePrefetcher:
    """Steps a tracker, and speculatively dispatches the next frame from each new state. A misprediction is dropped."""

    def __init__(self, reader: SequenceReader, tracker: Tracker) -> None:
        self._reader, self._tracker, self._pool = reader, tracker, ThreadPoolExecutor(1)
        self._loading: dict[int, Future[LoadedFrame]] = {}
        self._speculation: DispatchedFrame | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _load_frame(self, index: int) -> LoadedFrame:
        with (stopwatch := Stopwatch()).measure_time("read"):
            scan = self._reader.scan(index)
            return LoadedFrame(index, scan, self._tracker.sample(scan), stopwatch)

    def _dispatch_frame(self, index: int, state: TrackState, direction: int) -> DispatchedFrame:
        indices = [k for k in (index, index + direction) if 0 <= k < len(self._reader)]
        self._loading = {k: self._loading.get(k) or self._pool.submit(self._load_frame, k) for k in indices}
        loaded = self._loading.pop(index).result()
        new_state, diagnostics = self._tracker.step(state, loaded.samples)
        bodies = pose_bodies(self._tracker.bodies, self._tracker.betas, new_state.pose.current)
        return DispatchedFrame(loaded, state, new_state, diagnostics, bodies)

    def step_frame(self, index: int, state: TrackState, direction: int) -> DispatchedFrame:
        """Run Algorithm 1 on the frame at `index`, from `state`. `direction` is 1 or -1, or 0 in the start frame."""
        frame = self._speculation
        if not (frame and frame.loaded.index == index and frame.input_state is state):
            frame = self._dispatch_frame(index, state, direction or 1)
        has_next = direction and 0 <= index + direction < len(self._reader)
        self._speculation = self._dispatch_frame(index + direction, frame.state, direction) if has_next else None
        return frame
