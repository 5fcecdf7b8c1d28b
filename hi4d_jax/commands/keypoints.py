"""`hi4d keypoints`: fit bodies to keypoints alone, the multi-view baseline of section 8.1 of the paper."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import pdist

from hi4d_jax.annotate.frame import PosedBody
from hi4d_jax.config import Config
from hi4d_jax.errors import InputError
from hi4d_jax.fitting.keypoints import Keypoints, fit_keypoints
from hi4d_jax.fitting.parametric_cloud import make_keypoint_cloud
from hi4d_jax.fitting.triangulation import assign_identities
from hi4d_jax.formatting import format_count
from hi4d_jax.geometry.coordinates import UNIT_NAMES, CoordinateSystem
from hi4d_jax.io import digests
from hi4d_jax.io.bodies import load_bodies, select_by_gender
from hi4d_jax.io.cameras import CAMERA_DISTANCE_RANGE, list_calibration_files, read_cameras
from hi4d_jax.io.keypoints import KeypointFiles, find_calibration
from hi4d_jax.io.paths import PathLike, expand_path
from hi4d_jax.pipeline.inputs import fingerprint_settings
from hi4d_jax.progress import Progress
from hi4d_jax.results.parameters import write_bodies
from hi4d_jax.results.staging import stage_output
from hi4d_jax.results.tables import Table

ENTRIES = ("smpl", "keypoints.json")


def triangulate(
    keypoints: PathLike,
    out: PathLike,
    config: Config | None = None,
    *,
    cameras: PathLike | None = None,
    views: Sequence[str] | None = None,
    overwrite: bool = False,
    show_progress: bool = True,
) -> Table:
    """Triangulate 2D keypoints, and fit bodies to them alone.

    People are matched across cameras in each frame, and across frames.

    Args:
        keypoints: A directory with one subdirectory of OpenPose JSON files per camera.
        out: The output directory. It gets smpl/ and keypoints.json.
        config: The settings.
        cameras: The calibration file. By default, a TOML file in the keypoints directory, or cameras/rgb_cameras.npz
            beside it.
        views: The names of the cameras to use. By default, all.
        overwrite: Replace a different result in the output directory.
        show_progress: Show a progress bar on standard error.

    Returns:
        The reprojection error in pixels, with one row per person and frame.

    Raises:
        InputError: A file is malformed, no person is matched across cameras, or the output directory cannot be used.
    """
    directory, out, config = expand_path(keypoints), expand_path(out), config or Config()
    calibration = expand_path(cameras) if cameras else find_calibration(directory)
    rig, models = read_cameras(calibration), load_bodies(config)
    rig_diameter = pdist([camera.center for camera in rig]).max(initial=0)
    world = CoordinateSystem(
        config.unit or next((unit for unit in UNIT_NAMES if unit * rig_diameter < CAMERA_DISTANCE_RANGE[1]), 1.0)
    )
    internal_cameras = [world.camera_to_internal(camera) for camera in rig]
    files = KeypointFiles(directory, internal_cameras, config.keypoint_layout, views)
    body = select_by_gender(models, None, 1)[0]
    keypoint_paths = [path for _, paths in files.files for path in paths.values()]
    input_digests = {"keypoints": digests.hash_files([*list_calibration_files(calibration), *keypoint_paths])}
    fingerprint = fingerprint_settings(config, models) | input_digests

    with stage_output(out, "keypoints", ENTRIES, fingerprint, overwrite, sources=[directory]) as staging:
        markers, rows, errors = make_keypoint_cloud(body), [], list[float]()
        previous_keypoints: list[Keypoints] = []
        for frame in Progress(show_progress).iterate_stage(files.frames, "triangulating", "frames"):
            people = sorted(files.triangulate_people(frame), key=lambda person: -len(person.errors))[: config.people]
            indices = assign_identities(previous_keypoints, [person.keypoints for person in people])
            people_by_index = dict(sorted(zip(indices, people, strict=True)))
            for index, person in people_by_index.items():
                counts = {"cameras": len(person.cameras), "keypoints": len(person.keypoints.detected_points)}
                median_error = float(np.median(person.errors))
                rows.append({"frame": frame, "person": index, **counts, "reprojection_px": median_error})
                errors.extend(person.errors)
            if targets := [person.keypoints for person in people_by_index.values()]:
                write_bodies(
                    staging.files,
                    frame,
                    [PosedBody.from_params(body, fit_keypoints(markers, target, config.weights)) for target in targets],
                    world,
                    person=np.array(list(people_by_index)),
                    keypoints_3d=world.outward(np.array([target.points for target in targets])),
                    keypoints_confidence=np.array([target.confidence for target in targets]),
                )
        if not rows:
            raise InputError(
                f"No person in {directory} is matched in two cameras. Check {calibration} and the subdirectory names."
            )
        person_count = format_count(len(previous_keypoints), "person", "people")
        notes = [f"Found {person_count}. Their bodies are in {out / 'smpl'}."]
        protocol = {"layout": files.layout, "body": body.name, "unit": world.unit}
        table = Table(rows, {"median_reprojection_px": float(np.median(errors))}, protocol, notes)
        table.save_json(staging.files / "keypoints.json")
    return table
