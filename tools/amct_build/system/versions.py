"""Comparing the versions of programs and libraries, which follow no one standard."""

from ..regex import regex

_NUMBER = regex(r"\d+")


def version_order(version: str) -> list[int]:
    return [int(number) for number in _NUMBER.findall(version)]
