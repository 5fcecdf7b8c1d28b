"""Formatting values for messages."""

from hypothesis import given
from hypothesis import strategies as st

from hi4d_jax.formatting import format_ranges


@given(st.sets(st.integers(0, 30), min_size=1))
def test_format_ranges_round_trips(numbers):
    ends = [[int(end) for end in span.split("-")] for span in format_ranges(sorted(numbers)).split(", ")]
    assert [n for span in ends for n in range(span[0], span[-1] + 1)] == sorted(numbers)
