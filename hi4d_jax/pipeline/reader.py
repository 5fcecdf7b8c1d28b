"""A clip on disk, as an indexed sequence of scans in metres with +Y up."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from hi4d_jax.config import Config
from hi4d_jax.errors import DamagedFrameError, InputError
from hi4d_jax.fitting.keypoints import Keypoints
from hi4d_jax.fitting.registration import RegistrationTarget
from hi4d_jax.geometry.cameras import Camera
from hi4d_jax.geometry.coordinates import UNIT_NAMES, CoordinateSystem
from hi4d_jax.io.cameras import CAMERAS_PATH, load_cameras
from hi4d_jax.io.digests import hash_vertices
from hi4d_jax.io.keypoints import KeypointFiles, find_calibration
from hi4d_jax.io.meshes import read_mesh
from hi4d_jax.io.pins import Pins
from hi4d_jax.io.sequence import Clip
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.pipeline.calibration import detect_coordinate_system
from hi4d_jax.pipeline.workers import map_parallel
from hi4d_jax.progress import Progress
from hi4d_jax.scan.frame import Scan
from hi4d_jax.scan.summary import FrameSummary, find_truncated_frames

MAX_DAMAGED_FRACTION = 1 / 3  # of the clip's frames
MAX_KEYPOINT_DISTANCE = 0.1  # metres from the scan, for a person's median keypoint
MAX_IGNORED_NOTES = 5


@dataclass(frozen=True)
class SequenceReader:
    """Reads frames by index. It holds only a summary of each, so memory does not grow with the clip."""

    clip: Clip
    config: Config
    world: CoordinateSystem
    """The scans' coordinate system. `world.outward(points)` converts to it."""
    numbers: list[int]
    """The frame number at each index. Damaged frames are left out."""
    summaries: Sequence[FrameSummary] = ()
    scan_hashes: Sequence[str] = ()
    """Of each frame's vertices."""
    skipped: dict[int, str] = field(default_factory=dict)
    """The reason that each damaged frame is left out, by frame number."""
    props: Sequence[Mesh] = ()
    """Static objects, which are background in every frame."""
    pins: Pins = field(default_factory=dict)
    keypoint_files: KeypointFiles | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    def get_path(self, index: int) -> Path:
        """Return the mesh file of the frame at `index`."""
        return self.clip.files[self.numbers[index]]

    def scan(self, index: int) -> Scan:
        """Read the frame at `index`, in metres with +Y up.

        Raises:
            DamagedFrameError: The file cannot be parsed, or holds no person.
        """
        return self.prepare_scan(index, read_mesh(self.get_path(index)))

    def prepare_scan(self, index: int, source_mesh: Mesh) -> Scan:
        """Like `scan`, for the frame's mesh as it was read from its file."""
        scan = Scan.from_mesh(self.world.mesh_to_internal(source_mesh), self.pins.get(self.numbers[index]), self.props)
        if not scan.person_components:
            raise DamagedFrameError(
                f"No person found in {self.get_path(index)}: no connected surface is the size of a person. "
                "If the scans are in an unusual unit, pass its length in metres as --unit."
            )
        return scan

    def load_cameras(self, path: Path | None = None) -> list[Camera]:
        """Return the cameras of the calibration at `path`, or else the clip's own if any, in internal coordinates."""
        center = np.median([summary.bounds.mean(0) for summary in self.summaries], axis=0)
        return load_cameras(self.clip.directory, path, self.config.image_size, self.world, center)

    def find_keypoints(self, index: int, mesh: Mesh) -> list[Keypoints]:
        """Return the 3D keypoints of each person who lies on `mesh` in the frame at `index`, nearest first."""
        people = self.keypoint_files.triangulate_people(self.numbers[index]) if self.keypoint_files else []
        distances = [np.median(mesh.find_nearest_vertices(person.keypoints.detected_points)[0]) for person in people]
        return [people[k].keypoints for k in np.argsort(distances) if distances[k] < MAX_KEYPOINT_DISTANCE]

    def make_registration_target(self, index: int, mesh: Mesh) -> RegistrationTarget:
        """Pair one person's `mesh` in the frame at `index` with their keypoints, if there are any."""
        return RegistrationTarget(mesh, next(iter(self.find_keypoints(index, mesh)), None))

    @property
    def notes(self) -> list[str]:
        """What a user should know about how the clip was read."""
        notes = [f"Skipped frame {number}: {cause}" for number, cause in sorted(self.skipped.items())]
        ignored = self.clip.ignored[:MAX_IGNORED_NOTES]
        notes += [f"Ignored {path}, which is not named like the frames." for path in ignored]
        if self.props:
            notes.append(f"Static objects that are not people, labelled as background: {len(self.props)}.")
        if (self.world.unit, self.world.up) != (1, "y"):
            unit = UNIT_NAMES.get(self.world.unit, f"units of {self.world.unit:g} m")
            notes.append(f"The scans are in {unit} with {self.world.up.upper():+>2} up, and so are the results.")
        return notes


def open_sequence(clip: Clip, config: Config, progress: Progress) -> SequenceReader:
    """Detect a clip's coordinate system, and summarise its frames.

    Raises:
        InputError: The unit is unclear, or too many frames are damaged.
    """
    world = detect_coordinate_system(list(clip.files.values()), config)
    return summarize_sequence(SequenceReader(clip, config, world, list(clip.files)), progress)


def summarize_sequence(reader: SequenceReader, progress: Progress) -> SequenceReader:
    """Read every frame, and return a reader with their summaries and without the damaged ones.

    Raises:
        InputError: Over `MAX_DAMAGED_FRACTION` of the frames are damaged.
    """

    def summarize_frame(index: int) -> tuple[FrameSummary, str] | str:
        try:
            mesh = read_mesh(reader.get_path(index))
            return FrameSummary.from_scan(reader.prepare_scan(index, mesh)), hash_vertices(mesh)
        except DamagedFrameError as error:
            return str(error)

    outcomes = map_parallel(summarize_frame, range(len(reader)), progress, "reading", "frames")
    by_number = dict(zip(reader.numbers, outcomes, strict=True))
    skipped = reader.skipped | {number: cause for number, cause in by_number.items() if isinstance(cause, str)}
    parsed = {number: outcome for number, outcome in by_number.items() if not isinstance(outcome, str)}
    is_truncated = find_truncated_frames([summary for summary, _ in parsed.values()])
    for number in np.array(list(parsed), int)[is_truncated].tolist():
        skipped[number] = f"{reader.clip.files[number]} seems truncated: some of its faces are missing."
        del parsed[number]
    if not parsed or len(skipped) > max(1, MAX_DAMAGED_FRACTION * len(reader.clip.files)):
        others = f" {len(skipped) - 1} more cannot be used either." if len(skipped) > 1 else ""
        raise InputError(next(iter(skipped.values())) + others)
    summaries, scan_hashes = zip(*parsed.values(), strict=True)
    return replace(reader, numbers=list(parsed), summaries=summaries, scan_hashes=scan_hashes, skipped=skipped)


def attach_keypoints(reader: SequenceReader, directory: Path | None, calibration: Path | None) -> SequenceReader:
    """Return a reader with the 2D keypoints in `directory`, or else the clip's own if it has any.

    Raises:
        InputError: The keypoints match no frame, or do not lie on the scans.
    """
    default_directory, default_calibration = reader.clip.directory / "keypoints", reader.clip.directory / CAMERAS_PATH
    if not (directory or default_directory.is_dir()):
        return reader
    directory = directory or default_directory
    calibration = calibration or (default_calibration if default_calibration.exists() else find_calibration(directory))
    files = KeypointFiles(directory, reader.load_cameras(calibration), reader.config.keypoint_layout)
    if not (indices := [index for index, number in enumerate(reader.numbers) if number in files.frames]):
        raise InputError(f"No file in {directory} has the frame number of a scan. Number them alike.")
    reader = replace(reader, keypoint_files=files)
    if not any(reader.find_keypoints(index, reader.scan(index).people) for index in indices[:: len(indices) // 5 + 1]):
        raise InputError(f"The keypoints in {directory} do not lie on the scans. Check the cameras and the frames.")
    return reader
