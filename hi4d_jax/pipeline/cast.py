"""The second stage: read the scans, count the people, and choose each person's body model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hi4d_jax.body.model import Body
from hi4d_jax.config import MAX_PEOPLE, Weights
from hi4d_jax.errors import InputError
from hi4d_jax.fitting.registration import Registrar, RegistrationTarget
from hi4d_jax.io.bodies import select_by_gender
from hi4d_jax.io.pins import check_pins
from hi4d_jax.mesh.triangle_mesh import Mesh
from hi4d_jax.pipeline.inputs import Inputs
from hi4d_jax.pipeline.reader import SequenceReader, attach_keypoints, open_sequence, summarize_sequence
from hi4d_jax.progress import Progress
from hi4d_jax.results.parameters import StoredBodyParams, read_initial_params
from hi4d_jax.scan.summary import find_static_components


@dataclass(frozen=True)
class Cast:
    """The people in a clip."""

    names: list[str]
    """Of each person's avatar or solo directory, or else their index."""
    bodies: Sequence[Body]
    is_contact_free: np.ndarray
    """(frames,) whether every person is a connected component of their own."""
    initial_params: tuple[int, StoredBodyParams] | None
    """From `--init`: a frame index, and every person's parameters in that frame."""
    weights: Weights

    def __len__(self) -> int:
        return len(self.bodies)

    @cached_property
    def registrars(self) -> list[Registrar]:
        """One for each person. People with the same body model share one."""
        models = {body.digest: body for body in self.bodies}
        registrars = {digest: Registrar(body, self.weights) for digest, body in models.items()}
        return [registrars[body.digest] for body in self.bodies]


def _find_static_props(reader: SequenceReader, body: Body) -> list[Mesh]:
    """Return the large components that never move and that no body fits.

    People who touch and keep still look like that too, so at least one other component must remain.
    """
    static = find_static_components(reader.summaries)
    if not static or len(reader.summaries[static[0][0]].centers) == 1:
        return []
    scan, registrar = reader.scan(static[0][0]), Registrar(body, reader.config.weights)
    meshes = [scan.mesh.extract_subset(scan.person_components[component]) for _, component in static]
    props = [mesh for mesh in meshes if registrar.register_scan(RegistrationTarget(mesh)).is_prop]
    return props if len(props) < len(scan.person_components) else []


def read_sequence(inputs: Inputs, progress: Progress) -> SequenceReader:
    """Return a reader of the clip, with its static props, keypoints and pins.

    Raises:
        InputError: The scans or keypoints cannot be used.
    """
    reader = open_sequence(inputs.clip, inputs.config, progress)
    if props := _find_static_props(reader, inputs.body_models[0]):
        reader = summarize_sequence(replace(reader, props=props), progress)
    return replace(attach_keypoints(reader, inputs.paths.keypoints, inputs.paths.cameras), pins=inputs.pins)


def _count_people(inputs: Inputs, reader: SequenceReader, initial_count: int) -> int:
    """Return the count that the inputs state, or else the most person-sized components in any frame."""
    clip, config = inputs.clip, inputs.config
    counts = (
        {"--people": config.people} if config.people else {str(clip.directory / "meta.npz"): clip.person_count or 0}
    )
    counts |= {"--avatars": len(inputs.saved_avatars), "--solo": len(inputs.solo_clips), "--init": initial_count}
    stated = {source: count for source, count in counts.items() if count}
    if len(set(stated.values())) > 1:
        conflict = ", but ".join(f"{source} says {count}" for source, count in stated.items())
        raise InputError(f"The number of people is ambiguous: {conflict}. Make them agree.")
    component_counts = [len(summary.centers) for summary in reader.summaries]
    person_count = next(iter(stated.values()), max(component_counts))
    if not 1 <= person_count <= MAX_PEOPLE:
        raise InputError(
            f"{clip.directory} has {person_count} people, but 1 to {MAX_PEOPLE} can be tracked. Check --people."
        )
    if min(component_counts) > person_count:
        raise InputError(
            f"{reader.get_path(0)} holds {component_counts[0]} person-sized surfaces, but {next(iter(stated))} says "
            f"{person_count}. Correct that with --people, or remove large moving props from the scans."
        )
    return person_count


def find_cast(inputs: Inputs, reader: SequenceReader) -> Cast:
    """Count the people, and check the pins and `--init` against them.

    Raises:
        InputError: The inputs disagree on the count, or a pin is out of range.
    """
    initial_params = None
    if inputs.paths.init:
        number, stored = read_initial_params(inputs.paths.init, reader.numbers, inputs.joint_count)
        initial_params = reader.numbers.index(number), stored
    person_count = _count_people(inputs, reader, len(initial_params[1]) if initial_params else 0)
    if inputs.paths.pins:
        vertex_counts = [summary.file_vertex_count for summary in reader.summaries]
        check_pins(inputs.paths.pins, inputs.pins, dict(zip(reader.numbers, vertex_counts, strict=True)), person_count)
    names = [saved.name for saved in inputs.saved_avatars] or list(inputs.solo_clips or map(str, range(person_count)))
    bodies = [saved.body for saved in inputs.saved_avatars] or select_by_gender(
        inputs.body_models, inputs.config.genders or inputs.clip.genders, person_count
    )
    is_contact_free = np.array([len(summary.centers) == person_count for summary in reader.summaries])
    return Cast(names, bodies, is_contact_free, initial_params, inputs.config.weights)
