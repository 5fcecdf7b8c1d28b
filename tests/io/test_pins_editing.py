"""The edits that the viewer makes to a pins file."""

import pytest

from hi4d_jax import InputError
from hi4d_jax.io.pins import PinsFile, read_pins


def test_pins_file_edits_preserve_existing_text(tmp_path):
    (path := tmp_path / "pins.txt").write_text(original_text := "# by hand\nperson,frame,vertex\n0,12,7")
    pins_file = PinsFile(path)
    pins_file.add(3, 40, 1)
    pins_file.add(3, 41, 0)
    pins_file.undo()
    with pytest.raises(InputError, match="two people"):
        pins_file.add(12, 7, 1)
    assert read_pins(path) == {12: {7: 0}, 3: {40: 1}}
    assert path.read_text().startswith(original_text)
