"""The stages before tracking, for users who step the tracker themselves."""

from collections.abc import Sequence
from dataclasses import dataclass

from hi4d_jax.config import Config
from hi4d_jax.fitting.pose_terms import PoseTerm
from hi4d_jax.io.paths import PathLike, expand_path
from hi4d_jax.pipeline.cast import find_cast, read_sequence
from hi4d_jax.pipeline.initialization import Initialization, initialize_tracking
from hi4d_jax.pipeline.inputs import Inputs, OptionalInputs, load_inputs
from hi4d_jax.pipeline.reader import SequenceReader
from hi4d_jax.progress import Progress


@dataclass(frozen=True)
class Job:
    """A clip that has been read and checked."""

    inputs: Inputs
    reader: SequenceReader

    @property
    def config(self) -> Config:
        """The settings."""
        return self.inputs.config

    def start(self) -> Initialization:
        """Obtain the avatars, and return a tracker with its state in the start frame.

        Raises:
            InputError: The people cannot be counted, registered or located.
        """
        cast = find_cast(self.inputs, self.reader)
        return initialize_tracking(self.inputs, self.reader, cast, Progress(is_visible=False))


def open_clip(seq: PathLike, config: Config | None = None, *, terms: Sequence[PoseTerm] = (), **paths: PathLike) -> Job:
    """Read and check a clip, in order to step the tracker through it.

    Args:
        seq: A Hi4D sequence directory, or a directory with one mesh a frame.
        config: The settings.
        terms: Additional terms for the pose step.
        **paths: The optional paths that `track` takes, such as `avatars`.

    Raises:
        InputError: The input cannot be used.
    """
    optional = OptionalInputs(**{name: expand_path(path) for name, path in paths.items()})
    inputs = load_inputs(expand_path(seq), config or Config(), optional, terms)
    return Job(inputs, read_sequence(inputs, Progress(is_visible=False)))
