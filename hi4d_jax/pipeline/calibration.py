"""Detection of the unit, the up axis and the origin of a clip."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from hi4d_jax.config import Config, Weights
from hi4d_jax.errors import DamagedFrameError, InputError
from hi4d_jax.fitting.registration import Registrar
from hi4d_jax.geometry.coordinates import UNIT_NAMES, UP_ROTATIONS, CoordinateSystem
from hi4d_jax.io.bodies import load_body
from hi4d_jax.io.meshes import read_mesh
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.scan import scale
from hi4d_jax.scan.body_estimate import BodyEstimate, estimate_body
from hi4d_jax.scan.orientation import UP_VECTORS, Foreground, compute_extent, detect_up_axis

SAMPLED_FRAME_COUNT = 3
ORIGIN_SPACING = 16.0  # metres
NOMINAL_SCAN_EXTENT = 3.0  # metres: a scan in an unknown unit is scaled to this, so that its floor can be found
NOMINAL_STATURE = 1.75  # metres


def _read_sample_frames(paths: list[Path]) -> Iterator[tuple[Path, Mesh]]:
    """Yield the first readable frame of each part of the clip."""
    for part in np.array_split(np.array(paths), SAMPLED_FRAME_COUNT):
        for path in part[:SAMPLED_FRAME_COUNT]:
            with suppress(DamagedFrameError):
                yield path, read_mesh(path)
                break


@cache
def _get_default_registrar() -> Registrar:
    return Registrar(load_body(), Weights())


def _estimate_default_body(mesh: Mesh) -> BodyEstimate:
    """Fit the default body with the default weights, on which the thresholds of the detection were measured."""
    return estimate_body(_get_default_registrar(), mesh)


def _make_scale_error(path: Path, raw: Mesh, axes: Sequence[str]) -> InputError:
    """Describe why a scan has no known unit. Sizes are those of the people, without the floor."""
    nominal_unit = NOMINAL_SCAN_EXTENT / max(compute_extent(raw).max(), 1e-9)
    frame = Foreground.from_mesh(raw, nominal_unit, axes)
    people = frame.mesh if len(frame.mesh.faces) else Mesh(nominal_unit * raw.vertices, raw.faces)
    if scale.is_open_shell(people):
        return InputError(
            f"No person found in {path}: the surface is an open shell that faces one way, like a scan from the front "
            "only. Reconstruct the people from all sides."
        )
    extent = compute_extent(frame.components[0] if frame.components else people) / nominal_unit
    known_axes = axes if len(axes) == 1 else frame.floor_axes
    height = abs(extent @ UP_VECTORS[known_axes[0]]) if known_axes else extent.max()
    cause = f"No person found in {path}: no surface is the size of an adult in {' or '.join(UNIT_NAMES.values())}"
    if scale.is_normalized(raw):
        cause = f"{path} seems to have been scaled to fit a unit box"
    return InputError(
        f"{cause}. It is {height:.4g} units tall. Pass the metres per unit with --unit, "
        f"such as --unit {NOMINAL_STATURE / max(height, 1e-9):.4g} if that height is {NOMINAL_STATURE} m."
    )


def _detect_unit(meshes: Sequence[Mesh], axes: Sequence[str]) -> tuple[float, list[Foreground]] | None:
    """Return the standard unit in which the people are life-size, with the frames in that unit."""
    longest_side = max(compute_extent(raw).max() for raw in meshes)
    for unit in sorted(UNIT_NAMES, key=lambda unit: abs(np.log(unit * longest_side / 2))):
        if not any(scale.is_plausible_unit(raw, unit) for raw in meshes):
            continue
        frames = [Foreground.from_mesh(raw, unit, axes) for raw in meshes]
        if scale.is_normalized(meshes[0], frames[0].floor_axes):
            return None
        if any(map(scale.has_adult_area, frames)) and not scale.is_oversized(frames, _estimate_default_body):
            return unit, frames
    return None


def detect_coordinate_system(paths: list[Path], config: Config) -> CoordinateSystem:
    """Detect the source coordinates of a clip from a few of its frames.

    Args:
        paths: The mesh file of each frame, in order.
        config: Its `unit` and `up` override the detection, where they are set.

    Returns:
        The coordinate system. Its origin is the multiple of `ORIGIN_SPACING` that is nearest to the first frame.

    Raises:
        InputError: No sampled frame is readable, or the people are not life-size in any standard unit.
    """
    samples = dict(_read_sample_frames(paths)) or {paths[0]: read_mesh(paths[0])}
    meshes, axes = list(samples.values()), [up for up in UP_ROTATIONS if config.up in ("auto", up)]
    if config.unit:
        unit = config.unit
        frames = [Foreground.from_mesh(raw, unit, axes) for raw in meshes if len(axes) > 1]
    elif detected := _detect_unit(meshes, axes):
        unit, frames = detected
    else:
        raise _make_scale_error(next(iter(samples)), meshes[0], axes)
    up = detect_up_axis(frames, axes, _estimate_default_body)
    center = np.median(CoordinateSystem(unit, up).to_internal(meshes[0].vertices), axis=0)
    return CoordinateSystem(unit, up, tuple((ORIGIN_SPACING * np.rint(center / ORIGIN_SPACING) + 0.0).tolist()))
