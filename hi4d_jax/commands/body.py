"""`hi4d body import`: convert an official body model."""

import numpy as np

from hi4d_jax.errors import InputError
from hi4d_jax.io.bodies import read_model
from hi4d_jax.io.paths import PathLike, expand_path
from hi4d_jax.results.output_file import stage_file


def import_body(file: PathLike, out: PathLike | None = None, *, overwrite: bool = False) -> str:
    """Convert an official SMPL, SMPL-H or SMPL-X file to a plain npz.

    Code that a pickle refers to is never executed.

    Args:
        file: The body model, as .pkl or .npz.
        out: The output .npz file. By default, the model's name with .hi4d.npz, in the current directory.
        overwrite: Replace the output file if it exists.

    Returns:
        A one-line summary of the model.

    Raises:
        InputError: The file is not a valid body model, or the output path cannot be used.
    """
    file, out = expand_path(file), expand_path(out or f"{expand_path(file).stem}.hi4d.npz")
    model = read_model(file)
    if out.suffix != ".npz" or (out.exists() and out.samefile(file)):
        raise InputError(f"Cannot write {out}. Pass an .npz file other than the model as --out.")
    with stage_file(out, "body import", overwrite) as temporary_path:
        np.savez_compressed(temporary_path, allow_pickle=False, **model)
    return (
        f"{model['name']}: {len(model['v_template'])} vertices, {len(model['J_regressor'])} joints and "
        f"{model['shapedirs'].shape[-1]} shape components, in {out}."
    )
