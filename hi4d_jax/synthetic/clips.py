"""`hi4d generate`: in a synthetic clip, `input/` is a Hi4D sequence, and `truth/` has the layout of a result."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from hi4d_jax.annotate.contact import find_body_contact, find_instance_contact
from hi4d_jax.annotate.frame import PosedBody
from hi4d_jax.body.model import BodyParams, Pose
from hi4d_jax.errors import InputError
from hi4d_jax.geometry.cameras import make_look_at_camera
from hi4d_jax.geometry.coordinates import CoordinateSystem
from hi4d_jax.io.arrays import write_arrays
from hi4d_jax.io.bodies import load_body
from hi4d_jax.io.cameras import CAMERAS_PATH, HI4D_SIZE, write_cameras
from hi4d_jax.io.meshes import write_obj
from hi4d_jax.io.paths import PathLike, expand_path
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.progress import Progress
from hi4d_jax.results.layout import format_mesh_stem, stack_contacts, write_instance, write_labels, write_meta
from hi4d_jax.results.parameters import write_bodies
from hi4d_jax.results.staging import stage_output
from hi4d_jax.synthetic.capture import simulate_capture
from hi4d_jax.synthetic.motion import simulate_motion
from hi4d_jax.synthetic.people import Person, make_person
from hi4d_jax.synthetic.random_poses import sample_free_pose
from hi4d_jax.synthetic.rig import RIG_PRESETS, DepthRig
from hi4d_jax.synthetic.scenes import SCENES

type CaptureFunction = Callable[[Sequence[Mesh]], tuple[Mesh, list[Mesh]]]
"""Maps the surfaces of the people to the fused scan and the ground-truth instances."""

MIN_CELL_SIZE, MAX_CELL_SIZE = 0.003, 0.02  # metres
MAX_FRAME_COUNT = 10_000
CAMERA_RIG = [
    make_look_at_camera(
        str(index), np.array([4 * np.sin(azimuth), 1.5, 4 * np.cos(azimuth)]), np.array([0, 0.9, 0]), 1100, HI4D_SIZE
    )
    for index, azimuth in enumerate(0.3 + np.arange(4) * np.pi / 2)
]


def _make_capture_function(rig: str | None, cell: float, rng: np.random.Generator) -> CaptureFunction:
    simulate = simulate_capture if rig is None else DepthRig.from_spec(RIG_PRESETS[rig], rng).simulate_capture
    return partial(simulate, cell=cell, rng=rng)


def _write_frame(
    directory: Path, frame: int, people: list[Person], poses: list[Pose], capture: CaptureFunction
) -> bool:
    """Write the scan and ground truth of one frame, and return whether any people are in contact."""
    surfaces = [person.make_surface(pose, frame) for person, pose in zip(people, poses, strict=True)]
    scan, instances = capture(surfaces)
    distances = np.array([instance.compute_distance(scan.vertices, exact_within=0.06) for instance in instances])
    truth_directory, labels = directory / "truth", distances.argmin(0).astype(np.int8)
    write_obj(directory / "input/frames" / f"{format_mesh_stem(frame)}.obj", scan)
    write_labels(truth_directory, frame, vertices_mask=labels, gaps=distances.astype(np.float16))
    for person_index, instance in enumerate(instances):
        write_instance(truth_directory, frame, person_index, instance, CoordinateSystem())
    bodies = [
        PosedBody.from_params(person.body, BodyParams.from_arrays(pose, person.betas))
        for person, pose in zip(people, poses, strict=True)
    ]
    body_meshes = [body.mesh for body in bodies]
    contact = stack_contacts(find_body_contact(body_meshes, instances, find_instance_contact(instances)))
    write_bodies(truth_directory, frame, bodies, CoordinateSystem(), **contact)
    return bool(contact["contact"].any())


def _validate_arguments(scene: str, frames: int, seed: int, cell: float, solo: int, rig: str | None) -> None:
    if scene not in SCENES:
        raise InputError(f"There is no scene {scene!r}. Choose from {', '.join(SCENES)}.")
    if rig is not None and rig not in RIG_PRESETS:
        raise InputError(f"--rig must be {' or '.join(RIG_PRESETS)}, not {rig!r}.")
    if not 1 <= frames <= MAX_FRAME_COUNT:
        raise InputError(f"--frames must be from 1 to {MAX_FRAME_COUNT}, not {frames}.")
    if not MIN_CELL_SIZE <= cell <= MAX_CELL_SIZE:
        raise InputError(f"--cell must be from {MIN_CELL_SIZE} to {MAX_CELL_SIZE} metres, not {cell}.")
    for name, value in (("seed", seed), ("solo", solo)):
        if value < 0:
            raise InputError(f"--{name} must be 0 or more, not {value}.")


def generate(
    scene: str,
    out: PathLike,
    *,
    frames: int = 30,
    seed: int = 0,
    cell: float = 0.01,
    solo: int = 0,
    rig: str | None = None,
    overwrite: bool = False,
    show_progress: bool = True,
) -> str:
    """Generate a synthetic clip of fused scans, with ground truth for each person.

    Args:
        scene: The scene: hug, floor, mismatch, three, four or solo.
        out: The output directory, which receives input/ and truth/.
        frames: The number of frames, from 1 to 10000. The motion loops every 64 frames, with small variations.
        seed: The random seed for body shapes, clothing and motion.
        cell: The cell size of the meshing grid, from 0.003 to 0.02 metres.
        solo: The number of single-person scans to write to solo/ for each person, in random poses.
        rig: Reconstruct each scan from simulated depth cameras: sparse (10 noisy cameras, wide bridges) or dense
            (32 cameras, narrower bridges). By default, a scan is the smooth union of the people.
        overwrite: Replace a different clip in the output directory.
        show_progress: Show a progress bar on standard error.

    Returns:
        A message that names the directories of the scans and the ground truth.

    Raises:
        InputError: If an argument is out of range, or the output directory cannot be replaced.
    """
    _validate_arguments(scene, frames, seed, cell, solo, rig)
    body, actors = load_body(), SCENES[scene]
    people_rng, motion_rng, capture_rng, solo_rng = np.random.default_rng(seed).spawn(4)
    people = [make_person(body, actor, people_rng) for actor in actors]
    betas = np.array([person.betas for person in people])
    message = f"The scans are in {expand_path(out) / 'input'}, and the ground truth in {expand_path(out) / 'truth'}."
    fingerprint = {"scene": scene, "frames": frames, "seed": seed, "cell": cell, "solo": solo}
    if rig is not None:  # a clip without a rig has no such key, so that stored clips still match
        fingerprint["rig"] = rig
    capture = _make_capture_function(rig, cell, capture_rng)
    with stage_output(expand_path(out), "generate", ("input", "truth", "solo"), fingerprint, overwrite) as staging:
        if staging.is_done:
            return message
        directory, progress, contact_frames = staging.files, Progress(show_progress), []
        frame_numbers = progress.iterate_stage(range(1, frames + 1), "generating", "frames")
        for frame, batch in zip(frame_numbers, simulate_motion(body, actors, people, frames, motion_rng), strict=True):
            poses = [Pose(*args) for args in zip(batch.rotations, batch.translation, strict=True)]
            if _write_frame(directory, frame, people, poses, capture):
                contact_frames.append(frame)
        write_arrays(directory / "input/meta.npz", start=1, end=frames, num_persons=len(people))
        genders = len(people) * [body.gender]
        write_meta(directory / "truth", [1, frames], betas, genders, contact_frames, int(CAMERA_RIG[0].name))
        for subdirectory in ("input", "truth"):
            write_cameras(directory / subdirectory / CAMERAS_PATH, CAMERA_RIG)
        if solo:
            indices = list(np.ndindex(len(people), solo))
            for person_index, scan_index in progress.iterate_stage(indices, "generating solo scans", "scans"):
                person = people[person_index]
                surface = person.make_surface(sample_free_pose(person, solo_rng), scan_index)
                scan, _ = capture([surface])
                write_obj(directory / f"solo/{person_index}/{format_mesh_stem(scan_index + 1)}.obj", scan)
    return message
