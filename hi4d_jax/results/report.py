"""The schema of report.json, and its migrations.

The field names of these dataclasses are the stored keys and the documented members of `Report`. They are only a
schema: the types that the code computes with are converted to them explicitly, and can be renamed freely.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypedDict

import msgspec
import numpy as np

from hi4d_jax.annotate.flags import Flag
from hi4d_jax.annotate.quality import FrameQuality
from hi4d_jax.errors import InputError
from hi4d_jax.formatting import format_count, format_ranges
from hi4d_jax.geometry.cameras import Camera
from hi4d_jax.geometry.coordinates import UP_ROTATIONS, CoordinateSystem
from hi4d_jax.io.atomic import write_json

RESULT_FORMAT = 4
REPORT_FILE = "report.json"


class CameraRecord(TypedDict):
    """A camera in internal coordinates: metres, +Y up, relative to the report's `origin`."""

    name: str
    intrinsics: list[list[float]]
    extrinsics: list[list[float]]
    size: list[int]
    distortion: list[float]


def encode_camera(camera: Camera) -> CameraRecord:
    """Convert a camera to its stored form."""
    return {
        "name": camera.name,
        "intrinsics": camera.intrinsics.tolist(),
        "extrinsics": camera.camera_from_world.tolist(),
        "size": list(map(int, camera.size)),
        "distortion": camera.distortion.tolist(),
    }


def decode_camera(record: CameraRecord) -> Camera:
    """Invert `encode_camera`."""
    intrinsics, extrinsics, size = np.array(record["intrinsics"]), np.array(record["extrinsics"]), record["size"]
    return Camera(record["name"], intrinsics, extrinsics, (size[0], size[1]), np.array(record["distortion"]))


@dataclass(frozen=True)
class FitReport:
    """The stored form of a `FrameQuality`."""

    fit_mm: float
    unexplained: float
    doubtful_cm2: float
    broken_pins: int
    conflicting_cm2: float = 0.0
    noise_mm: float | None = None
    hidden_cloth_cm2: float = 0.0
    hidden_hands: int = 0

    @classmethod
    def from_quality(cls, quality: FrameQuality) -> Self:
        """Convert to the stored form."""
        return cls(
            quality.fit_mm,
            quality.unexplained_fraction,
            quality.uncertain_cm2,
            quality.violated_pin_count,
            quality.conflicting_cm2,
            quality.noise_mm,
            quality.hidden_cloth_cm2,
            quality.hidden_hand_count,
        )

    def to_quality(self) -> FrameQuality:
        """Invert `from_quality`."""
        return FrameQuality(
            self.fit_mm,
            self.unexplained,
            self.doubtful_cm2,
            self.broken_pins,
            self.conflicting_cm2,
            self.noise_mm,
            self.hidden_cloth_cm2,
            self.hidden_hands,
        )


@dataclass(frozen=True)
class FlagReport:
    """The stored form of a `Flag`, in the scans' coordinates."""

    reason: str
    person: int
    position: list[float]

    @classmethod
    def from_flag(cls, flag: Flag, world: CoordinateSystem) -> Self:
        """Convert to the stored form."""
        return cls(flag.reason, flag.person, world.outward(flag.position).tolist())


@dataclass(frozen=True)
class RigReport:
    """What the clip shows of the capture rig. docs/results.md describes the keys."""

    noise_mm: float | None = None
    bridge_width_mm: float | None = None
    sparsity: float | None = None

    def format_summary(self) -> str:
        """Return the estimates as a sentence, which is empty if there are none."""
        if self.noise_mm is None:
            return ""
        width = self.bridge_width_mm
        bridges = "" if width is None else f", and bridge gaps of {width:.0f} mm on average between people"
        return f"The scans have {self.noise_mm:.1f} mm of noise{bridges}."


@dataclass(frozen=True)
class FrameReport:
    """One entry of `frames`. docs/results.md describes the keys."""

    frame: int
    file: str
    direction: str
    contact: bool
    fit: FitReport
    losses: dict[str, float]
    restarts: int
    uncut: list[int]
    seconds: dict[str, float]
    check: bool = False
    flags: list[FlagReport] = field(default_factory=list)


def flag_frames(frames: Sequence[FrameReport]) -> list[FrameReport]:
    """Set `check` on the frames that need review.

    This is done once a run ends, so that frames from an older checkpoint are held to the same limits as the rest.
    """
    return [replace(frame, check=frame.fit.to_quality().needs_check or bool(frame.uncut)) for frame in frames]


@dataclass(frozen=True)
class Report:
    """The content of report.json. docs/results.md describes the keys."""

    version: str
    format: int
    source: str
    body: dict[str, str]
    people: int
    cast: list[dict[str, str]]
    unit: float
    up: str
    origin: list[float]
    frames_to_check: list[int]
    skipped: list[int]
    notes: list[str]
    seconds: dict[str, float]
    frames: list[FrameReport]
    scan_sha256: dict[str, str]
    cameras: list[CameraRecord]
    rig: RigReport

    def summary(self, out: Path) -> str:
        """Return the closing message of a run whose results are in the directory `out`."""
        fit_mm = sum(frame.fit.fit_mm for frame in self.frames) / len(self.frames)
        names = [f"Person {k} is {person['name']}." for k, person in enumerate(self.cast) if person["name"] != str(k)]
        lines = [
            f"Split {format_count(len(self.frames), 'frame')} into {format_count(self.people, 'person', 'people')} "
            f"in {self.seconds['total']:.0f} s. Frames with contact: {sum(frame.contact for frame in self.frames)}.",
            f"The avatars lie {fit_mm:.1f} mm from the observed surface. {self.rig.format_summary()}".rstrip(),
            f"Frames to check: {format_ranges(self.frames_to_check) or 'none'}.",
        ]
        return "\n".join([*lines, *names, *self.notes, f"Results are in {out}. Open {out / 'report.html'} to review."])


def _migrate_report(stored: dict[str, Any]) -> dict[str, Any]:
    """Add the keys that an older format lacks. `format` keeps its value, as it also describes the other files."""
    if stored["format"] < 2:
        body = {"body": stored["body"]["name"], "sha256": stored["body"]["sha256"]}
        cast = [{"name": str(person), **body} for person in range(stored["people"])]
        stored = stored | {"source": "", "cast": cast, "up": "y", "origin": [0.0] * 3, "skipped": [], "notes": []}
    if stored["format"] < 3:
        stored = stored | {"scan_sha256": {}, "cameras": []}
    if stored["format"] < 4:
        stored = stored | {"rig": {}}
    return stored


def read_report(directory: Path) -> Report:
    """Read the report.json in `directory`, of any format up to `RESULT_FORMAT`.

    Raises:
        InputError: It does not match the schema, or is from a newer release.
    """
    path = directory / REPORT_FILE
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > RESULT_FORMAT:
            raise InputError(f"{directory} was written by a newer hi4d-jax. Upgrade to open it.")
        report = msgspec.convert(_migrate_report(stored), Report)
        if report.up not in UP_ROTATIONS or not 0 < report.unit < np.inf or len(report.origin) != 3:
            raise ValueError("`unit`, `up` or `origin` is not valid")
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        cause = f"missing key {error}" if isinstance(error, KeyError) else error
        raise InputError(f"Cannot parse {path}: {cause}. Restore it, or track again with --overwrite.") from error
    return report


def write_report(directory: Path, report: Report) -> None:
    """Write report.json to `directory`."""
    write_json(directory / REPORT_FILE, asdict(report))
