"""Reading a result of any release, or any other directory in the Hi4D layout."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hi4d_jax.body.model import Body
from hi4d_jax.config import Config
from hi4d_jax.errors import InputError
from hi4d_jax.geometry.cameras import Camera
from hi4d_jax.geometry.coordinates import CoordinateSystem
from hi4d_jax.io.arrays import read_arrays
from hi4d_jax.io.bodies import load_bodies
from hi4d_jax.io.cameras import load_cameras
from hi4d_jax.io.digests import hash_vertices
from hi4d_jax.io.meshes import MESH_SUFFIXES, read_mesh
from hi4d_jax.io.paths import PathLike, expand_path
from hi4d_jax.io.sequence import Clip, find_clip, find_frames
from hi4d_jax.io.yaml_files import read_yaml
from hi4d_jax.mesh.triangle_mesh import Mesh, concatenate_meshes
from hi4d_jax.results.parameters import find_parameter_files
from hi4d_jax.results.report import REPORT_FILE, decode_camera, read_report

INSTANCE_SUFFIXES = (".npz", *MESH_SUFFIXES)
BODY_KEYS = ("verts", "joints_3d", "contact", "contact_person", "betas", "global_orient", "body_pose", "transl")
MIN_SCAN_TOLERANCE = 0.001  # metres, for the median labelled vertex of a scan from the instances


def _index_files(directory: Path) -> dict[int, Path]:
    return find_frames(directory, INSTANCE_SUFFIXES)[0] if directory.is_dir() else {}


def _cast_indices(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """`read_arrays` returns floats, but masks and contact are integers."""
    return {key: x.astype(int) if key.endswith("mask") or key.startswith("contact") else x for key, x in arrays.items()}


class Result:
    """A result on disk. Frames are addressed by number, and meshes and arrays come as stored, in `world`.

    Every method raises `InputError` if a file that it needs is missing or damaged.

    Args:
        folder: The result's directory.
        seq: The clip that was tracked, if it has moved since.

    Attributes:
        report: The content of report.json, or an empty dict if there is none.
        world: The coordinate system of the stored meshes.
        scan_world: The coordinate system of the scans, which differs only in format 1.
    """

    def __init__(self, folder: PathLike, seq: PathLike | None = None) -> None:
        self.directory, self._sequence_path = expand_path(folder), seq
        if not self.directory.is_dir():
            raise InputError(f"{self.directory} is not a directory. Pass a result, or a sequence in the Hi4D layout.")
        self.report: dict[str, Any] = {}
        self.world = self.scan_world = CoordinateSystem()
        self._parsed_report = read_report(self.directory) if (self.directory / REPORT_FILE).exists() else None
        if report := self._parsed_report:
            self.report = json.loads((self.directory / REPORT_FILE).read_bytes())
            self.scan_world = CoordinateSystem(report.unit, report.up, tuple(report.origin))
            if report.format > 1:  # format 1 is in metres, whatever the unit of the scans
                self.world = self.scan_world

    @cached_property
    def instance_files(self) -> list[dict[int, Path]]:
        """For each person, by frame. Other methods' meshes may lie in `0/`, `1/` and so on."""
        parent = self.directory / "seg/instance" if (self.directory / "seg").is_dir() else self.directory
        paths = sorted((path for path in parent.glob("*") if path.name.isdecimal()), key=lambda path: int(path.name))
        return [_index_files(path) for path in paths if path.is_dir()]

    @cached_property
    def label_files(self) -> dict[int, Path]:
        """By frame."""
        return _index_files(self.directory / "seg/mesh_seg_mask")

    @cached_property
    def body_files(self) -> dict[int, Path]:
        """By frame."""
        return find_parameter_files(self.directory) if (self.directory / "smpl").is_dir() else {}

    @property
    def people(self) -> int:
        """The number of people."""
        return len(self.instance_files)

    @cached_property
    def frames(self) -> list[int]:
        """The numbers of the frames in which every person has a mesh."""
        if not self.people or not (numbers := set.intersection(*map(set, self.instance_files))):
            raise InputError(f"{self.directory} has no meshes in seg/instance/. Pass the directory of a result.")
        return sorted(numbers)

    def _get_file(self, files: dict[int, Path], frame: int, description: str) -> Path:
        if frame not in files:
            raise InputError(f"{self.directory} has no {description} for frame {frame}.")
        return files[frame]

    def instances(self, frame: int) -> list[Mesh]:
        """Return each person's mesh in `frame`."""
        return [read_mesh(self._get_file(files, frame, "mesh")) for files in self.instance_files]

    def _read_instance_arrays(self, frame: int, keys: tuple[str, ...]) -> list[dict[str, np.ndarray]]:
        paths = [self._get_file(files, frame, "mesh") for files in self.instance_files]
        return [read_arrays(path, optional=keys) if path.suffix == ".npz" else {} for path in paths]

    def instance_contact(self, frame: int) -> list[dict[str, np.ndarray]]:
        """Return each person's `contact` and `contact_person` (vertices,) in `frame`, where they are stored."""
        return list(map(_cast_indices, self._read_instance_arrays(frame, ("contact", "contact_person"))))

    def load_instance_masks(self, frame: int) -> list[dict[str, np.ndarray]]:
        """Return each person's `observed` and `suspect` (vertices,) masks in `frame`, where they are stored."""
        people = self._read_instance_arrays(frame, ("observed", "suspect"))
        return [{key: mask.astype(bool) for key, mask in masks.items()} for masks in people]

    def labels(self, frame: int) -> dict[str, np.ndarray]:
        """Return `vertices_mask` in `frame`, and those of `faces_mask`, `confidence` and `gaps` that are stored."""
        path = self._get_file(self.label_files, frame, "labels")
        return _cast_indices(read_arrays(path, ("vertices_mask",), ("faces_mask", "confidence", "gaps")))

    def bodies(self, frame: int, keys: tuple[str, ...] = BODY_KEYS) -> dict[str, np.ndarray]:
        """Return those of the arrays `keys` that the file of `frame` in smpl/ has, with a leading axis over people."""
        return _cast_indices(read_arrays(self._get_file(self.body_files, frame, "bodies"), optional=keys))

    def load_body_meshes(self, frame: int, model: Body) -> list[Mesh]:
        """Return each person's posed body in `frame`, with the faces of `model`."""
        vertices = self.bodies(frame, ("verts",)).get("verts", np.zeros(0))
        if vertices.shape[1:] != model.template.shape:
            raise InputError(f"The bodies in {self.directory} are not {model.name}. Pass their model as --body.")
        return [Mesh.from_arrays(person_vertices, model.faces) for person_vertices in vertices]

    def load_cameras(self, path: Path | None = None) -> list[Camera]:
        """Return cameras in internal coordinates: of `path`, else of the run's `--cameras`, else the clip's if any."""
        if not path and self._parsed_report and self._parsed_report.cameras:
            return list(map(decode_camera, self._parsed_report.cameras))
        center = self.world.to_internal(self.instances(self.frames[0])[0].center)
        return load_cameras(self.clip.directory, path, self._settings.get("image_size"), self.scan_world, center)

    @cached_property
    def _settings(self) -> dict[str, Any]:
        path = self.directory / "config.yaml"
        if not isinstance(settings := read_yaml(path) if path.exists() else {}, dict):
            raise InputError(f"{path} is not a mapping of settings. Restore it, or track again with --overwrite.")
        return settings

    @cached_property
    def clip(self) -> Clip:
        """The scans that the result belongs to."""
        source = self._sequence_path or self.report.get("source") or self.directory
        try:
            return find_clip(expand_path(source))
        except InputError as error:
            if self._sequence_path:
                raise
            raise InputError(
                f"The scans of {self.directory} are not in {source}. Pass their directory as --seq."
            ) from error

    def _is_tracked_scan(self, frame: int, source_mesh: Mesh, mesh: Mesh) -> bool:
        """Compare by digest. Formats 1 and 2 store none, so there the scan must still lie on the instances."""
        report = self._parsed_report
        if report and str(frame) in report.scan_sha256:
            return hash_vertices(source_mesh) == report.scan_sha256[str(frame)]
        if frame not in self.label_files:
            return True
        if len(labels := self.labels(frame)["vertices_mask"]) != len(mesh.vertices):
            return False
        if not report:
            return True
        points = mesh.vertices[(labels >= 0) & (mesh.vertex_areas > 0)]
        distances = concatenate_meshes(self.instances(frame)).compute_distance(points[:: len(points) // 500 + 1])
        fit_mm = max((entry.fit.fit_mm for entry in report.frames if entry.frame == frame), default=0.0)
        return bool(self.world.unit * np.median(distances) < MIN_SCAN_TOLERANCE + fit_mm / 1e3)

    def scan(self, frame: int) -> Mesh:
        """Return the scan of `frame` in `world`, with the vertices that the labels index.

        Raises:
            InputError: The scan has changed since it was tracked.
        """
        path = self._get_file(self.clip.files, frame, f"scan in {self.clip.directory}")
        source_mesh = read_mesh(path)
        mesh = self.world.mesh_to_source(self.scan_world.mesh_to_internal(source_mesh))
        if not self._is_tracked_scan(frame, source_mesh, mesh):
            raise InputError(
                f"{path} is not the scan that {self.directory} has labels for: the scans have changed. "
                "Pass the original scans as --seq, or track again."
            )
        return mesh

    def load_body_models(self, body: PathLike | None = None) -> list[Body]:
        """Return the body models that the result was made with. `body` is their path, if it has moved since."""
        shape_components = self._settings.get("shape_components", Config.shape_components)
        models = load_bodies(
            Config(body=str(body) if body else self._settings.get("body"), shape_components=shape_components)
        )
        if self.report and self.report["body"]["sha256"] not in [model.digest for model in models]:
            name = self.report["body"]["name"]
            raise InputError(f"{self.directory} was made with another body, {name}. Pass it as --body.")
        return models
