"""Compare the versions of programs and libraries, which follow no one standard."""

import re

_NUMBER = re.compile(r"\d+")


def version_order(version: str) -> list[int]:
    return [int(number) for number in _NUMBER.findall(version)]
