"""Reading pins files."""

import pytest

from hi4d_jax import InputError
from hi4d_jax.io.pins import check_pins, read_pins


@pytest.mark.parametrize(
    "text",
    [
        "12 7 1\n12 8 0",
        "\ufeff# left hand\r\n12\t7\t1 # thumb\r\n\r\n012, 8.0, 0\r\n",
        '"Person";"Frame";"Vertex"\n1;12;7\n0;12;8\n;;',
        'Note,frame,vertex,person,\n"hand, 2",12,7,1,\n,12,8,0\n',
        "frame;vertex;person;note\n12;7;1;left hand\nframe vertex person\n12 8 0",
    ],
)
def test_read_pins_accepts_common_separators_and_headers(tmp_path, text):
    (tmp_path / "pins.txt").write_bytes(text.encode())
    assert read_pins(tmp_path / "pins.txt") == {12: {7: 1, 8: 0}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("12 7", "line 1"),
        pytest.param("12 7 " + "1" * 5000, "line 1", id="5000 digits"),
        ("frame,vertex,person,note\n12,,7,1", "line 2"),
        ("#N/A,7,1", "line 1"),
        ("frame vertex person", "no pins"),
        ("12 7 1\n12 7 0", "two people"),
        ("13 7 1", "frame 13"),
        ("12 50 1", "50 vertices"),
        ("12 7 2", "person 2"),
    ],
)
def test_check_pins_names_invalid_value(tmp_path, text, message):
    (path := tmp_path / "pins.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        check_pins(path, read_pins(path), {12: 50}, people=2)
