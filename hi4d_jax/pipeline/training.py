"""From one person's registered scans to their avatar (section 4)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from hi4d_jax.avatar.model import Avatar, initialize_avatar
from hi4d_jax.avatar.training import TrainingScan, train_avatar
from hi4d_jax.body.model import Body, BodyParams, make_body_mesh
from hi4d_jax.config import AvatarConfig
from hi4d_jax.errors import InputError
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.scan.background import find_held_props


@dataclass(frozen=True)
class TrainingSet:
    """Registered scans of one person."""

    body: Body
    betas: Array
    scans: Sequence[TrainingScan]

    @classmethod
    def from_registrations(
        cls, body: Body, fits: Sequence[BodyParams], meshes: Sequence[Mesh], scenes: Sequence[Mesh] = ()
    ) -> Self:
        """Pair `meshes` with `fits`, which share one shape. Held props are removed, and holes filled.

        `scenes` holds all people of each mesh's frame, if there are others.
        """
        scans = []
        for fit, mesh, scene in zip(fits, meshes, scenes or meshes, strict=True):
            body_mesh = make_body_mesh(body, fit)
            is_prop = find_held_props(mesh, body_mesh.find_nearest_vertices(mesh.vertices)[0], [body_mesh])
            person_mesh = mesh.extract_subset(~is_prop) if is_prop.any() else mesh
            scans.append(TrainingScan(fit.pose, person_mesh.fill_holes(), scene))
        return cls(body, jnp.asarray(fits[0].betas), scans)

    def select_scans(self, indices: Sequence[int]) -> Self:
        """Return the set with only the scans at `indices`."""
        return replace(self, scans=[self.scans[index] for index in indices])


def fit_avatar(training_set: TrainingSet, config: AvatarConfig, seed: int) -> Avatar:
    """Initialise an avatar from the set's body, and train it on the set's scans.

    Raises:
        InputError: The loss is not finite.
    """
    initial = initialize_avatar(training_set.body, training_set.betas, config.network, seed)
    # The config is a static argument, so a SoloConfig of the same values would compile again.
    avatar, losses = train_avatar(initial, training_set.scans, AvatarConfig(**vars(config)), seed)
    if not np.isfinite(losses).all():
        raise InputError("Avatar training diverged. Move its settings nearer their defaults.")
    return avatar
