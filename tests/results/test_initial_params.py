"""Reading initial body parameters."""

import numpy as np
import pytest

from hi4d_jax import InputError
from hi4d_jax.results.parameters import read_initial_params


def test_read_initial_params_names_wrong_shape_and_missing_frame(tmp_path):
    np.savez(
        tmp_path / "000004.npz", transl=np.zeros((2, 3)), global_orient=np.zeros((2, 3)), body_pose=np.zeros((2, 60))
    )
    with pytest.raises(InputError, match=r"body_pose \(P, 69\)"):
        read_initial_params(tmp_path, [4], 24)
    with pytest.raises(InputError, match=r"000005\.npz"):
        read_initial_params(tmp_path, [5], 24)
