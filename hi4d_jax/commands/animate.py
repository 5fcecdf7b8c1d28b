"""`hi4d animate`: drive an avatar with a motion file."""

from typing import Literal

import numpy as np

from hi4d_jax.body.model import Pose, Skeleton
from hi4d_jax.body.prior import BODY_JOINT_COUNT
from hi4d_jax.config import MAX_FRAMES, Config
from hi4d_jax.errors import InputError
from hi4d_jax.exporters.gltf import write_animation
from hi4d_jax.formatting import format_count
from hi4d_jax.geometry.coordinates import CoordinateSystem
from hi4d_jax.io import digests
from hi4d_jax.io.bodies import load_bodies
from hi4d_jax.io.motions import FINGER_JOINT_COUNT, Motion, read_motion
from hi4d_jax.io.paths import PathLike, expand_path
from hi4d_jax.io.textured import write_textured_mesh
from hi4d_jax.mesh.texture import TexturedMesh
from hi4d_jax.progress import Progress
from hi4d_jax.results.avatars import load_avatars
from hi4d_jax.results.layout import format_mesh_stem
from hi4d_jax.results.staging import stage_output
from hi4d_jax.tracking.tracker import Tracker, stack_trees


def retarget_motion(motion: Motion, skeleton: Skeleton, fps: float, up: str) -> list[Pose]:
    """Convert a motion to poses of a skeleton, in metres with +Y up, whose pelvis follows that of the motion.

    Args:
        motion: Its fingers are used if the skeleton has fingers too.
        skeleton: Of any SMPL-family body.
        fps: The output frame rate, and the motion's if it has none. Each output frame is the nearest input frame.
        up: The up axis of the motion.

    Raises:
        InputError: The output would have more than `MAX_FRAMES` frames.
    """
    frame_count, stride = len(motion.pelvis_positions), (motion.frame_rate or fps) / fps
    if frame_count / stride > MAX_FRAMES:
        raise InputError(
            f"The motion has {frame_count / stride:.0f} frames at --fps {fps:g}, and the limit is {MAX_FRAMES}. "
            "Lower --fps, or shorten the motion."
        )
    indices = np.rint(np.arange(0, frame_count - 0.5, stride)).astype(int)
    rotations = np.zeros((len(indices), len(skeleton.parents), 3))
    rotations[:, :BODY_JOINT_COUNT] = motion.body_rotations[indices]
    if motion.finger_rotations is not None and len(skeleton.parents) >= BODY_JOINT_COUNT + FINGER_JOINT_COUNT:
        rotations[:, -FINGER_JOINT_COUNT:] = motion.finger_rotations[indices]
    pelvis = np.asarray(skeleton.joints[0], float)
    translations = motion.pelvis_positions[indices] - pelvis
    rotations[:, 0], translations = CoordinateSystem(up=up).root_to_internal(rotations[:, 0], translations, pelvis)
    return [Pose.from_arrays(*args) for args in zip(rotations, translations, strict=True)]


def animate(
    folder: PathLike,
    motion: PathLike,
    out: PathLike,
    config: Config | None = None,
    *,
    format: Literal["animation", "ply", "obj", "glb"] = "animation",
    fps: float = 30.0,
    overwrite: bool = False,
    show_progress: bool = True,
) -> str:
    """Animate an avatar with a SMPL, SMPL-H or SMPL-X motion file.

    The output is in metres, with +Y up.

    Args:
        folder: The directory of one avatar.
        motion: An npz with `poses`, `trans` and `mocap_framerate` as in AMASS, or with the smplx package's keys. +Z is
            up, unless the setting `up` names another axis.
        out: The output directory.
        config: The settings. `body` must be the avatar's body model.
        format: `animation` writes one skinned GLB. The others write one mesh per frame.
        fps: The frame rate of the output.
        overwrite: Replace a different animation in the output directory.
        show_progress: Show a progress bar on standard error.

    Returns:
        A one-line summary of the output.

    Raises:
        InputError: The avatar or the motion cannot be read, or the output directory cannot be used.
    """
    config, out = config or Config(), expand_path(out)
    if not 0 < fps < np.inf:
        raise InputError(f"--fps must be positive and finite, but is {fps}.")
    if len(avatars := load_avatars(expand_path(folder), load_bodies(config))) > 1:
        raise InputError(f"{folder} contains {len(avatars)} avatars. Pass the directory of one avatar.")
    saved, source = avatars[0], read_motion(expand_path(motion))
    poses = retarget_motion(source, saved.avatar.skeleton, fps, "z" if config.up == "auto" else config.up)
    fingerprint = {"avatar": digests.hash_arrays(saved.avatar), "motion": digests.hash_arrays(poses), "format": format}
    with stage_output(out, "animate", ("animation.glb", "frames"), fingerprint, overwrite) as staging:
        if format == "animation":
            write_animation(staging.files / "animation.glb", [saved], [stack_trees(poses)], np.arange(len(poses)) / fps)
        else:
            tracker = Tracker([saved.avatar], [saved.body], poses[:1], config)
            for frame, pose in enumerate(Progress(show_progress).iterate_stage(poses, "posing", "frames")):
                mesh = tracker.pose_unrefined(stack_trees([pose]))[0]
                write_textured_mesh(staging.files / f"frames/{format_mesh_stem(frame)}.{format}", TexturedMesh(mesh))
    return f"Wrote {format_count(len(poses), 'frame')} to {out}, from a {source.family} motion."
