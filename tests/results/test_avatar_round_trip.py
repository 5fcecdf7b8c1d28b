import jax
import numpy as np
import pytest

from hi4d_jax import InputError
from hi4d_jax.results.avatars import load_avatars, save_avatar


def test_load_avatars_restores_every_saved_array(avatar, body, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    changed = jax.tree.map(lambda x: x + 0.5, avatar)
    for name, candidate in (("ann", avatar), ("bo", changed)):
        save_avatar(tmp_path.relative_to(tmp_path) / "avatars" / name, candidate, body)
    loaded = load_avatars(tmp_path, [body.replace(digest="0"), body])
    assert [(saved.name, saved.body.digest) for saved in loaded] == [("ann", body.digest), ("bo", body.digest)]
    jax.tree.map(np.testing.assert_array_equal, [saved.avatar for saved in loaded], [avatar, changed])
    with pytest.raises(InputError, match="another body"):
        load_avatars(tmp_path, [body.replace(digest="0")])
