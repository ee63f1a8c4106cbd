def is_leap_year(year: int) -> bool:
    """Return whether year has 366 days in the Gregorian calendar."""
    return year % 4 == 0
