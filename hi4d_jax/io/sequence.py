"""Finding the frames of a clip, in a Hi4D sequence or a plain directory of meshes."""

import filecmp
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hi4d_jax.config import MAX_FRAMES
from hi4d_jax.errors import DamagedFrameError, InputError
from hi4d_jax.io.arrays import read_arrays
from hi4d_jax.io.frame_names import NUMBER_MARKER, get_name_pattern, parse_frame_numbers, parse_numbers
from hi4d_jax.io.mesh_limits import check_file_size
from hi4d_jax.io.meshes import MESH_SUFFIXES, read_mesh

MAX_UNMATCHED_FILE_COUNT = 3  # more files of one name pattern and the frames' format are a second take
MAX_BOUNDS_DIFFERENCE = 0.02  # fraction of the longest side, between two files of the same scan
MAX_PROP_FACE_RATIO = 0.25  # of a scan's faces, for a mesh that is clearly a prop

type _Names = dict[Path, str]
"""The name that numbers each file: its stem, preceded by its directory if each frame has one."""


@dataclass(frozen=True)
class Clip:
    """The scan files of one take, and its metadata."""

    directory: Path
    files: dict[int, Path]
    """By frame number, in order."""
    ignored: list[Path]
    """Meshes that are not frames."""
    person_count: int | None
    """From meta.npz, as are the next two fields."""
    mono_cam: int | None
    genders: list[str] | None


def _group_by_pattern(names: _Names) -> list[tuple[str, _Names]]:
    """Group files by name pattern. Numbered, larger, earlier and shorter-named groups come first."""
    groups: dict[str, _Names] = defaultdict(dict)
    suffixes = list(dict.fromkeys(path.suffix.lower() for path in names))
    for path, name in names.items():
        groups[get_name_pattern(name)][path] = name

    def compute_rank(pattern: str) -> tuple[bool, int, int, int]:
        group = groups[pattern]
        format_index = suffixes.index(next(iter(group)).suffix.lower())
        return NUMBER_MARKER not in pattern, -len(set(group.values())), format_index, len(pattern)

    return [(pattern, groups[pattern]) for pattern in sorted(groups, key=compute_rank)]


def _number_files(names: _Names) -> dict[int, Path]:
    """Number the files of one pattern. Of a frame that is stored in several formats, the first is kept."""
    first_paths: dict[tuple[int, ...], Path] = {}
    example = next(iter(names))
    try:
        for path, name in names.items():
            first = first_paths.setdefault(parse_numbers(name), path)
            if first != path and first.suffix.lower() == path.suffix.lower():
                raise ValueError(f"{names[first]} and {name} have the same numbers")
        numbers = parse_frame_numbers([names[path] for path in first_paths.values()])
    except ValueError as error:
        raise InputError(
            f"Cannot order the files named like {example}: {error}. Keep one clip in the directory, and number its "
            "frames with one counter from 0 or above, as in scan_0001."
        ) from error
    return dict(sorted(zip(numbers, first_paths.values(), strict=True)))


def _require_copies(paths: list[Path], frames: list[Path]) -> None:
    for path in paths:
        if not any(filecmp.cmp(path, frame, shallow=False) for frame in frames):
            raise InputError(
                f"{path} is not named like {frames[0].name}, so its index in the clip is unknown. "
                "Rename it or move it out of the directory."
            )


def index_by_frame(paths: list[Path]) -> dict[int, Path]:
    """Map frame numbers to the files of one directory, in order. Copies and unnumbered files are omitted.

    Raises:
        InputError: A numbered file does not match the others' names, or their order is ambiguous.
    """
    (_, names), *others = _group_by_pattern({path: path.stem for path in paths})
    for pattern, group in others:
        if NUMBER_MARKER in pattern or not parse_numbers(next(iter(names.values()))):
            _require_copies(list(group), list(names))
    return _number_files(names)


def list_visible_files(directory: Path, suffix: str) -> list[Path]:
    """Return the sorted files with a lower-case `suffix`, in any letter case, except hidden ones."""
    return sorted(p for p in directory.iterdir() if p.suffix.lower() == suffix and p.name[0] != "." and not p.is_dir())


def _read_corners(path: Path) -> np.ndarray | None:
    """Return the (3F, 3) face corners of a file's surface, or None if it has none."""
    try:
        mesh = read_mesh(path)
    except DamagedFrameError:
        return None
    return mesh.vertices[mesh.faces.ravel()]


def _is_same_take(files: dict[int, Path], others: dict[int, Path]) -> bool:
    """Whether `others`, with other names and another format, hold the same scans as `files`.

    Raises:
        InputError: They are a second sequence of comparable length.
    """
    if not (shared := sorted(files.keys() & others.keys())):
        return False
    path, other_path = files[shared[0]], others[shared[0]]
    if (corners := _read_corners(path)) is None:  # such as the point clouds that `others` were meshed from
        return 2 * len(others) >= len(files)
    if (other_corners := _read_corners(other_path)) is None:
        return False
    bounds, other_bounds = (np.array([points.min(0), points.max(0)]) for points in (corners, other_corners))
    sides, other_sides = (np.sort(box[1] - box[0]) for box in (bounds, other_bounds))
    if 2 * len(others) <= len(files):
        return bool(np.abs(bounds - other_bounds).max() < MAX_BOUNDS_DIFFERENCE * sides[-1])
    # A second export of the whole take may have another unit and other axes.
    if np.abs(sides / sides[-1] - other_sides / other_sides[-1]).max() < MAX_BOUNDS_DIFFERENCE:
        return True
    if len(others) < len(files) and len(other_corners) < MAX_PROP_FACE_RATIO * len(corners):
        return False
    raise InputError(
        f"{path} and {other_path} are different meshes for frame {shared[0]}. Keep one clip in the directory."
    )


def _select_frames(names: _Names, suffixes: tuple[str, ...]) -> tuple[dict[int, Path], list[Path]]:
    """Split files, given in the order of `suffixes`, into numbered frames and ignored meshes."""
    (main_pattern, main_names), *others = _group_by_pattern(names)
    if (frame_count := len(set(main_names.values()))) > MAX_FRAMES:
        raise InputError(
            f"{next(iter(main_names)).parent} has {frame_count:,} frames, and the limit is {MAX_FRAMES:,}. "
            "Split the clip."
        )
    files = _number_files(main_names)
    main_suffixes = {path.suffix.lower() for path in main_names}
    main_prefix = main_pattern.partition(NUMBER_MARKER)[0].rstrip("-_. ")
    for pattern, group in others:
        if NUMBER_MARKER in main_pattern and NUMBER_MARKER not in pattern:
            continue
        if same_format := [path for path in group if path.suffix.lower() in main_suffixes]:
            # `chair_2` is not a frame, but `scan_2_fixed` may be meant as a frame.
            is_variant = pattern.startswith(main_prefix) and (main_prefix or pattern[0] == NUMBER_MARKER)
            if is_variant or len(same_format) > min(MAX_UNMATCHED_FILE_COUNT, frame_count / 2):
                _require_copies(same_format, list(main_names))
        elif NUMBER_MARKER in pattern and _is_same_take(files, alternatives := _number_unmatched_files(group)):
            for frame, path in alternatives.items():
                files[frame] = min(files.get(frame, path), path, key=lambda file: suffixes.index(file.suffix.lower()))
    for path in files.values():
        check_file_size(path)
    used_names = {names[path] for path in files.values()}
    return dict(sorted(files.items())), [path for path, name in names.items() if name not in used_names]


def _number_unmatched_files(names: _Names) -> dict[int, Path]:
    try:
        return _number_files(names)
    except InputError:  # not a sequence, so they are reported as ignored
        return {}


def find_frames(directory: Path, suffixes: tuple[str, ...] = MESH_SUFFIXES) -> tuple[dict[int, Path], list[Path]]:
    """Find the longest sequence of like-named meshes in a directory.

    Args:
        directory: Its subdirectories are not searched.
        suffixes: The formats, in order of preference for a frame that is stored twice.

    Returns:
        The files by frame number, in order, and the meshes that are not frames. Both are empty if there are no meshes.

    Raises:
        InputError: The frames or their order are ambiguous, or exceed a limit.
    """
    names = {path: path.stem for suffix in suffixes for path in list_visible_files(directory, suffix)}
    return _select_frames(names, suffixes) if names else ({}, [])


def _find_nested_frames(directory: Path) -> tuple[dict[int, Path], list[Path]]:
    """Like `find_frames`, for a take with one numbered subdirectory per frame."""
    children = sorted(path for path in directory.glob("[!.]*") if parse_numbers(path.name) and path.is_dir())
    paths = [path for suffix in MESH_SUFFIXES for child in children for path in list_visible_files(child, suffix)]
    if not paths:
        return {}, []
    files, ignored = _select_frames({path: f"{path.parent.name}/{path.stem}" for path in paths}, MESH_SUFFIXES)
    if len({path.parent for path in files.values()}) < len(files):
        raise InputError(
            f"{directory} holds no meshes, and a subdirectory holds several frames. Pass the directory of one clip, "
            f"such as {paths[0].parent}."
        )
    return files, ignored


def find_clip(directory: Path) -> Clip:
    """Find the frames of a Hi4D sequence, a directory with one mesh or subdirectory per frame, or one mesh file.

    Raises:
        InputError: There are no frames, they are ambiguous or exceed a limit, or meta.npz is invalid.
    """
    if directory.is_file() and directory.suffix.lower() in MESH_SUFFIXES:
        return Clip(directory.parent, index_by_frame([directory]), [], None, None, None)
    if not directory.is_dir():
        raise InputError(
            f"{directory} is not a directory. Pass a Hi4D sequence, or a directory with one mesh per frame."
        )
    frames_directory = directory / "frames" if (directory / "frames").is_dir() else directory
    files, ignored = find_frames(frames_directory)
    if not files:
        files, ignored = _find_nested_frames(frames_directory)
    elif len(files) == 1:  # a lone mesh beside frame directories is not a frame: it may be the floor
        with suppress(InputError):
            nested, nested_ignored = _find_nested_frames(frames_directory)
            if len(nested) > 2:
                files, ignored = nested, [*files.values(), *ignored, *nested_ignored]
    if not files:
        raise InputError(
            f"{frames_directory} holds no meshes. Pass a directory with one {', '.join(MESH_SUFFIXES)} file per frame, "
            "or a Hi4D sequence directory that has frames/."
        )
    meta_path = directory / "meta.npz"
    metadata = (
        read_arrays(meta_path, optional=("num_persons", "mono_cam"), string_keys=("genders",))
        if meta_path.exists()
        else {}
    )
    genders = metadata.pop("genders").ravel().tolist() if "genders" in metadata else None
    if invalid_keys := [key for key, value in metadata.items() if value.size != 1]:
        raise InputError(f"{invalid_keys[0]} in {meta_path} is not a scalar. Correct or remove the file.")
    people, mono_cam = (int(metadata[key].item()) if key in metadata else None for key in ("num_persons", "mono_cam"))
    return Clip(directory, files, ignored, people, mono_cam, genders)
