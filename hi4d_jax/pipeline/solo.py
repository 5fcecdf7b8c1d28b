"""Registering a clip of one person alone."""

from functools import partial

import numpy as np
from jaxtyping import Array

from hi4d_jax.body.model import Body
from hi4d_jax.config import Config
from hi4d_jax.errors import InputError
from hi4d_jax.fitting.registration import Registrar, Registration, RegistrationTarget
from hi4d_jax.fitting.series import (
    diagnose_failures,
    refit_with_shared_shape,
    register_scans,
    retry_failed_registrations,
)
from hi4d_jax.io.sequence import Clip
from hi4d_jax.pipeline.reader import SequenceReader, open_sequence
from hi4d_jax.pipeline.training import TrainingSet
from hi4d_jax.progress import Progress


def open_solo_sequence(clip: Clip, config: Config, progress: Progress) -> SequenceReader:
    """Return a reader of a clip that shows one person.

    Raises:
        InputError: Every frame has several person-sized components.
    """
    reader = open_sequence(clip, config, progress)
    if min(component_counts := [len(summary.centers) for summary in reader.summaries]) > 1:
        raise InputError(
            f"{reader.get_path(0)} holds {component_counts[0]} person-sized surfaces, but this needs one person alone. "
            "For several people, use hi4d track."
        )
    return reader


def read_solo_target(reader: SequenceReader, index: int) -> RegistrationTarget:
    """Return the largest component of the frame at `index`, with its keypoints."""
    scan = reader.scan(index)
    return reader.make_registration_target(index, scan.mesh.extract_subset(scan.person_components[0]))


def register_solo_scans(
    reader: SequenceReader, registrar: Registrar, progress: Progress, betas: Array | None = None
) -> list[Registration]:
    """Register every frame (eq. 1) with one shape: `betas`, or else the median of the frames' own."""
    read_target = partial(read_solo_target, reader)
    indices = progress.iterate_stage(range(len(reader)), "registering", "scans")
    registrations = register_scans(registrar, map(read_target, indices), betas)
    if betas is None and len(registrations) > 1:
        registrations = refit_with_shared_shape(registrar, read_target, registrations)
    return retry_failed_registrations(registrar, read_target, registrations)


def select_training_set(
    reader: SequenceReader, body: Body, registrations: list[Registration]
) -> tuple[TrainingSet, list[int]]:
    """Return up to `solo_avatar.frames` evenly spaced scans whose registration succeeded, and their indices.

    Raises:
        InputError: Every registration failed.
    """
    if not len(valid := np.flatnonzero(np.equal(diagnose_failures(registrations), ""))):
        raise InputError(f"No scan in {reader.clip.directory} could be registered. Inspect them with hi4d register.")
    max_count = reader.config.solo_avatar.frames
    indices = np.unique(valid[np.arange(max_count) * len(valid) // max_count]).tolist()
    fits, meshes = [registrations[k].fit for k in indices], [read_solo_target(reader, k).mesh for k in indices]
    return TrainingSet.from_registrations(body, fits, meshes), indices
