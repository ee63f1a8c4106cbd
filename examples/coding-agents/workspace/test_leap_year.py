from leap_year import is_leap_year


def test_1900_is_not_a_leap_year() -> None:
    assert not is_leap_year(1900)
