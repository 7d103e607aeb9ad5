import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajlake.schema.sizes import parse_size, size_text
from trajlake.schema.times import duration_text, parse_duration


@pytest.mark.parametrize(
    ("text", "size"), [("1MB", 10**6), ("1m", 10**6), ("1MiB", 2**20), (" 1.5 TB", 15 * 10**11), ("2e3", 2000)]
)
def test_sizes_are_decimal_unless_they_say_otherwise(text, size):
    assert parse_size("limit", text) == size


@pytest.mark.parametrize("text", ["", "0", "-1GB", "GB", "1 GiGa", "1,5GB"])
def test_what_is_not_a_size_is_refused_by_the_option_s_name(text):
    with pytest.raises(ValueError, match="limit must be a size"):
        parse_size("limit", text)


@given(st.integers(1, 10**15))
def test_a_size_that_was_rounded_up_will_do_as_a_limit(size):
    assert size <= parse_size("limit", size_text(size, up=True)) <= 1.01 * size


def test_sizes_are_written_with_three_digits():
    assert [size_text(size) for size in (0, 999, 1234, 999_600)] == ["0 B", "999 B", "1.23 kB", "1 MB"]


def test_durations_are_read_and_written_alike():
    assert [parse_duration("every", text).microseconds for text in ("15m", "1h0m", "1ms")] == [9e8, 3.6e9, 1000]
    assert [duration_text(value) for value in (9e8, 5.4e9 + 1, 0)] == ["15m", "1h30m", "0s"]
    assert duration_text(5.4e9 + 1, up=True) == "1h31m"
