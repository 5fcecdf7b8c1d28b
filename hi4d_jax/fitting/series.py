"""Registration of several scans of one person, whose body shape is the same in all of them."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from hi4d_jax.fitting.quality import CLOTHING_FAULTS
from hi4d_jax.fitting.registration import Registrar, Registration, RegistrationTarget, select_best

SEARCH_ENERGY_RATIO = 1.4  # to the median energy, above which a full search is run
FAILURE_ENERGY_RATIO = 1.8  # to the median energy, above which a registration has failed
MAX_CONSECUTIVE_DISTANCE = 0.025  # mean metres between centred scans that count as consecutive frames of a motion


def _are_consecutive(first: RegistrationTarget, second: RegistrationTarget) -> bool:
    points = np.asarray(first.samples.cloud.points[:512]) - first.mesh.center + second.mesh.center
    return bool(second.mesh.find_nearest_vertices(points)[0].mean() < MAX_CONSECUTIVE_DISTANCE)


def _compute_median_energy(registrations: list[Registration]) -> float:
    return float(np.median([registration.energy for registration in registrations]))


def register_scans(
    registrar: Registrar,
    targets: Iterable[RegistrationTarget],
    betas: Array | None = None,
    *,
    is_consecutive: bool = False,
) -> list[Registration]:
    """Register each scan from the previous fit if the scans are similar, and by a full search if not or if that fails.

    Args:
        registrar: The person's body model.
        targets: The scans, in order.
        betas: Fixed shape parameters. By default each scan's shape is fitted separately.
        is_consecutive: Whether the scans are known to be consecutive, so that the previous fit is always tried.
    """
    registrations: list[Registration] = []
    previous_target = None
    for target in targets:
        candidates: list[Registration] = []
        if previous_target is not None and (is_consecutive or _are_consecutive(target, previous_target)):
            candidates.append(registrar.register_from_previous(target, registrations[-1].fit, fit_shape=betas is None))
        if not candidates or candidates[0].energy > SEARCH_ENERGY_RATIO * _compute_median_energy(registrations):
            candidates.append(registrar.register_scan(target, betas))
        registrations.append(select_best(*candidates))
        previous_target = target
    return registrations


def refit_with_shared_shape(
    registrar: Registrar, get_target: Callable[[int], RegistrationTarget], registrations: list[Registration]
) -> list[Registration]:
    """Refine every pose with the median shape of the successful fits. `get_target(i)` returns the scan of fit i."""
    successful = [registration for registration in registrations if not registration.failed] or registrations
    betas = jnp.asarray(np.median([registration.fit.betas for registration in successful], axis=0))
    return [
        registrar.refine_registration(get_target(index), replace(registration.fit, betas=betas))
        for index, registration in enumerate(registrations)
    ]


def retry_failed_registrations(
    registrar: Registrar, get_target: Callable[[int], RegistrationTarget], registrations: list[Registration]
) -> list[Registration]:
    """Retry each failed fit from raised-leg starts, keeping the better. `get_target(i)` returns the scan of fit i."""
    return [
        select_best(original, registrar.search_raised_legs(get_target(index), original.fit.betas))
        if reason
        else original
        for index, (original, reason) in enumerate(zip(registrations, diagnose_failures(registrations), strict=True))
    ]


def diagnose_failures(registrations: list[Registration]) -> list[str]:
    """Return the reason why each registration failed, or "" if it succeeded.

    One of CLOTHING_FAULTS is ignored if more than half of the scans, and at least three, have it.
    """
    max_energy = FAILURE_ENERGY_RATIO * _compute_median_energy(registrations)
    ignored_faults = {
        fault
        for fault in CLOTHING_FAULTS
        if sum(fault in registration.faults for registration in registrations) > max(len(registrations) / 2, 2)
    }
    return [
        ", ".join(fault for fault in registration.faults if fault not in ignored_faults)
        or ("worse than the others" if registration.energy > max_energy else "")
        for registration in registrations
    ]
