"""The third stage: register a body to each person in the clip's own frames (eq. 1), to train their avatars on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from hi4d_jax.annotate.instances import cut_instances
from hi4d_jax.annotate.labels import label_scan
from hi4d_jax.body.model import make_body_mesh
from hi4d_jax.errors import InputError
from hi4d_jax.fitting.quality import MAX_INLIER_DISTANCE, QUALITY_LIMITS
from hi4d_jax.fitting.registration import Registration, RegistrationTarget
from hi4d_jax.fitting.series import (
    diagnose_failures,
    refit_with_shared_shape,
    register_scans,
    retry_failed_registrations,
)
from hi4d_jax.pipeline.cast import Cast
from hi4d_jax.pipeline.initial_poses import NEVER_APART_REMEDY, FrameParams
from hi4d_jax.pipeline.reader import SequenceReader
from hi4d_jax.pipeline.training import TrainingSet
from hi4d_jax.pipeline.workers import map_parallel
from hi4d_jax.progress import Progress
from hi4d_jax.scan.summary import match_identities

FUSED_ROUND_COUNT = 3
FUSED_CUT_CELL = 0.012  # metres


def _assign_components(
    reader: SequenceReader, cast: Cast, indices: Sequence[int], initial: FrameParams | None
) -> list[np.ndarray]:
    """Return each person's component in each frame: as in `initial`, else by whose gender fits, else by rising X."""
    if initial and cast.is_contact_free[initial.index]:
        *components, initial_components = match_identities(reader.summaries, [*indices, initial.index])
        centers = [make_body_mesh(body, fit).center for body, fit in zip(cast.bodies, initial.fits, strict=True)]
        cost = cdist(centers, reader.summaries[initial.index].centers[initial_components])
    else:
        components, cost = match_identities(reader.summaries, indices), 1 - np.eye(len(cast))
        if len(registrars := set(cast.registrars)) > 1:
            scan = reader.scan(indices[0])
            targets = [RegistrationTarget(scan.mesh.extract_subset(scan.person_components[k])) for k in components[0]]
            energies = {r: [r.register_scan(target).energy for target in targets] for r in registrars}
            cost = 1e-6 * cost + [energies[registrar] for registrar in cast.registrars]
    return [frame_components[linear_sum_assignment(cost)[1]] for frame_components in components]


def _require_person(registrations: Sequence[Registration], first_path: Path) -> None:
    if not registrations[0].is_one_person or all(registration.is_prop for registration in registrations):
        raise InputError(
            f"A surface in {first_path} is not one person: no body fits it. "
            f"If it is several people who never part, set --people. {NEVER_APART_REMEDY} "
            "If it is a large prop that moves, remove it from the scans."
        )


def register_contact_free_frames(
    reader: SequenceReader, cast: Cast, indices: Sequence[int], initial: FrameParams | None, progress: Progress
) -> list[TrainingSet]:
    """Register each person in the frames at `indices`, which lie in one contact-free range.

    Returns:
        One set for each person, in the order of `initial` if it is given. Its first scan is that of `indices[0]`.

    Raises:
        InputError: A person-sized component is not one person.
    """
    scans, components = [reader.scan(index) for index in indices], _assign_components(reader, cast, indices, initial)
    registrars = cast.registrars

    def register_person(person: int) -> TrainingSet:
        registrar = registrars[person]
        meshes = [s.mesh.extract_subset(s.person_components[c[person]]) for s, c in zip(scans, components, strict=True)]
        targets = list(map(reader.make_registration_target, indices, meshes))
        registrations = register_scans(registrar, targets, is_consecutive=True)
        _require_person(registrations, reader.get_path(indices[0]))
        registrations = refit_with_shared_shape(registrar, targets.__getitem__, registrations)
        registrations = retry_failed_registrations(registrar, targets.__getitem__, registrations)
        valid = [k for k, failure in enumerate(diagnose_failures(registrations)) if k == 0 or not failure]
        fits = [registrations[k].fit for k in valid]
        return TrainingSet.from_registrations(
            registrar.body, fits, [meshes[k] for k in valid], [scans[k].people for k in valid]
        )

    return map_parallel(register_person, range(len(cast)), progress, "registering", "people")


def register_fused_frame(
    reader: SequenceReader, cast: Cast, initial: FrameParams, progress: Progress
) -> list[TrainingSet]:
    """Alternately cut one fused scan between the bodies, starting from `initial`, and refit each body to its part.

    Returns:
        One set of one scan for each person.

    Raises:
        InputError: The bodies leave too much of the scan unexplained.
    """
    scan, fits = reader.scan(initial.index), initial.fits
    for round_index in progress.iterate_stage(range(FUSED_ROUND_COUNT + 1), "registering", "cuts"):
        body_meshes = [make_body_mesh(body, fit) for body, fit in zip(cast.bodies, fits, strict=True)]
        labels = label_scan(scan, body_meshes)
        if round_index < FUSED_ROUND_COUNT:
            parts = cut_instances(scan, labels, body_meshes, FUSED_CUT_CELL)
            fits = [
                registrar.refine_registration(RegistrationTarget(part), fit, fit_shape=True).fit
                for registrar, part, fit in zip(cast.registrars, parts, fits, strict=True)
            ]
    outlier_fraction = np.average(labels.fit_distance > MAX_INLIER_DISTANCE, weights=scan.mesh.vertex_areas)
    if outlier_fraction > QUALITY_LIMITS["unexplained"]:
        raise InputError(
            f"The starting poses do not fit {reader.get_path(initial.index)}. "
            "Check that they are for this frame, in metres, and in the scan's axes."
        )
    return [
        TrainingSet.from_registrations(body, [fit], [part], [scan.people])
        for body, fit, part in zip(cast.bodies, fits, parts, strict=True)
    ]
