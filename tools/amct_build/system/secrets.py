"""Recognise the variables whose values must not be written down."""

import re

_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|CREDENTIAL|(^|_)KEY(_|$)", re.IGNORECASE
)  # AWS_ACCESS_KEY_ID


def is_secret_name(name: str) -> bool:
    return bool(_NAME.search(name))
