"""The complete annotation of one frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import jax
import numpy as np

from hi4d_jax.annotate.bridges import CaptureModel
from hi4d_jax.annotate.contact import Contact, find_body_contact, find_instance_contact
from hi4d_jax.annotate.flags import (
    Flag,
    find_observed_vertices,
    find_supported_vertices,
    find_suspect_vertices,
    make_flags,
    make_occlusion_flags,
)
from hi4d_jax.annotate.instances import cut_instances
from hi4d_jax.annotate.labels import Labels
from hi4d_jax.annotate.occlusion import Occlusions
from hi4d_jax.annotate.quality import FitErrors, FrameQuality
from hi4d_jax.annotate.seams import fit_seams
from hi4d_jax.body.model import Body, BodyParams, pose_body
from hi4d_jax.body.prior import ARMS
from hi4d_jax.config import Config
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.scan.frame import Scan


@dataclass(frozen=True)
class PosedBody:
    """A body's parameters, mesh and (joints, 3) joint positions, on the host and in internal coordinates."""

    fit: BodyParams
    mesh: Mesh
    joints: np.ndarray

    @classmethod
    def from_params(cls, body: Body, fit: BodyParams) -> Self:
        """Pose `body` with the parameters `fit`."""
        vertices, joints = pose_body(body, fit.betas, fit.pose)
        return cls(jax.device_get(fit), Mesh.from_arrays(vertices, body.faces), np.asarray(joints, float))

    @property
    def hand_centers(self) -> np.ndarray:
        """(2, 3) hand centres, extrapolated from the forearms because body models differ in their finger joints."""
        _, elbows, wrists = self.joints[np.transpose(ARMS)]
        return wrists + 0.35 * (wrists - elbows)


@dataclass(frozen=True)
class Annotation:
    """Everything that is stored for one frame, in internal coordinates. Sequences have one item for each person."""

    vertex_labels: np.ndarray
    """A person index or `BACKGROUND_LABEL` for each vertex, in the order of the scan's file."""
    face_labels: np.ndarray
    """The same for each face of the file."""
    confidence: np.ndarray
    """From 0 to 1, for each vertex of the file."""
    instances: Sequence[Mesh]
    instance_contact: Sequence[Contact]
    is_observed: Sequence[np.ndarray]
    is_suspect: Sequence[np.ndarray]
    """These two are masks of each instance's vertices."""
    quality: FrameQuality
    flags: list[Flag]
    failed_cut_indices: list[int]
    """Indices of people whose boolean cut failed; their instance is the avatar mesh."""
    bodies: Sequence[PosedBody]
    body_contact: Sequence[Contact]

    @property
    def has_contact(self) -> bool:
        """Whether any body vertex is in contact."""
        return any(contact.partner_vertex.any() for contact in self.body_contact)


def compute_face_labels(vertex_labels: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return the (F,) majority label of each face's corners, or that of its first corner if all three differ."""
    a, b, c = vertex_labels[faces].T
    return np.where(b == c, b, a)


def split_scan(
    scan: Scan, labels: Labels, avatars: Sequence[Mesh], config: Config, capture: CaptureModel
) -> tuple[list[Mesh], list[int]]:
    """Refine the avatars at the seams, and cut the scan into one closed mesh for each person.

    Args:
        scan: The frame.
        labels: The result of `label_scan(scan, avatars)`.
        avatars: Each person's posed avatar mesh, in internal coordinates.
        config: Supplies `cut_cell` and the bridge width `weights.web`.
        capture: The fit at the seams assumes the fillet of eq. 6, so it fades out as the sparsity rises.

    Returns:
        The instance meshes, and the indices of people whose cut failed and whose instance is the avatar mesh.
    """
    if (sparsity := capture.sparsity) < 1:
        fitted = fit_seams(scan.mesh, labels, avatars, (1 - sparsity) * config.weights.web)
        pairs = zip(avatars, fitted, strict=True)
        avatars = [Mesh(sparsity * old.vertices + (1 - sparsity) * new.vertices, old.faces) for old, new in pairs]
    instances = cut_instances(scan, labels, avatars, config.cut_cell, config.weights.web, capture.compliance_contrast)
    return instances, [person for person, mesh in enumerate(instances) if mesh is avatars[person]]


def annotate_frame(
    scan: Scan,
    labels: Labels,
    avatars: Sequence[Mesh],
    bodies: Sequence[PosedBody],
    config: Config,
    capture: CaptureModel,
) -> Annotation:
    """Compute a frame's instances, contact and flags, and map its labels to the vertex order of its file.

    `bodies` holds each person's posed body, and the other arguments are those of `split_scan`. If `config.instances`
    is "avatar", the scan is not cut and the avatars are the instances.
    """
    is_cut = config.instances == "scan"
    instances, uncut = split_scan(scan, labels, avatars, config, capture) if is_cut else (avatars, [])
    if is_cut:
        is_observed = [find_observed_vertices(instance, scan.mesh, labels) for instance in instances]
    else:
        pairs = zip(avatars, labels.avatar_evidence, strict=True)
        is_observed = [find_supported_vertices(avatar, scan.mesh) & (evidence > 0) for avatar, evidence in pairs]
    errors = FitErrors.from_labels(scan, labels, [body.hand_centers for body in bodies], config.weights.web)
    occlusions = [
        Occlusions.from_instance(
            instances[k],
            is_observed[k],
            body.mesh,
            body.hand_centers,
            [*instances[:k], *instances[k + 1 :]],
            capture.sparsity,
        )
        for k, body in enumerate(bodies)
    ]
    quality = replace(
        FrameQuality.from_errors(errors, labels),
        hidden_cloth_cm2=1e4 * sum(float(x.cloth_areas.sum()) for x in occlusions),
        hidden_hand_count=sum(x.hidden_hand_count for x in occlusions),
    )
    is_suspect = [
        find_suspect_vertices(instance, scan.mesh, labels, errors)
        | x.is_hidden_hand
        | (quality.has_hidden_cloth & (x.cloth_areas > 0))
        for instance, x in zip(instances, occlusions, strict=True)
    ]
    vertex_labels, instance_contact = labels.person[scan.file_index], find_instance_contact(instances)
    return Annotation(
        vertex_labels=vertex_labels,
        face_labels=compute_face_labels(vertex_labels, scan.file_faces),
        confidence=labels.confidence[scan.file_index],
        instances=instances,
        instance_contact=instance_contact,
        is_observed=is_observed,
        is_suspect=is_suspect,
        quality=quality,
        flags=make_flags(scan.mesh, labels, errors, quality, uncut)
        + make_occlusion_flags(instances, occlusions, quality),
        failed_cut_indices=uncut,
        bodies=bodies,
        body_contact=find_body_contact([body.mesh for body in bodies], instances, instance_contact),
    )
