"""`hi4d register`."""

import numpy as np
import pytest

from hi4d_jax import InputError, register
from hi4d_jax.io.meshes import write_obj
from tests.helpers import load_instance


def test_register_keeps_the_shape_of_shape_from(hug, solo_scans, tmp_path):
    write_obj(shape_scan := tmp_path / "slim.obj", load_instance(hug / "truth", 1, 1))
    register(shape_scan, tmp_path / "free", show_progress=False)
    register(solo_scans / "3.obj", tmp_path / "fixed", shape_from=shape_scan, show_progress=False)
    expected, betas = (np.load(next(tmp_path.glob(f"{name}/smpl/*")))["betas"] for name in ("free", "fixed"))
    np.testing.assert_allclose(betas, expected, atol=1e-3)
    write_obj(shape_scan, load_instance(hug / "truth", 0, 1))
    with pytest.raises(InputError, match="differs in shape_from"):
        register(solo_scans / "3.obj", tmp_path / "fixed", shape_from=shape_scan, show_progress=False)


def test_register_refuses_a_scan_of_two_people(hug, tmp_path):
    with pytest.raises(InputError, match="one person alone"):
        register(hug / "input/frames/mesh-f00007.obj", tmp_path / "out", show_progress=False)
