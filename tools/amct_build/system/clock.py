"""Fix the one time that a build's output may hold, so that building again gives the same bytes."""

import os

from ..errors import SettingsError

_FIRST_ZIP_TIME = 315532800  # 1980
_LAST_ZIP_TIME = 4354819199


def timestamp() -> int:
    text = os.environ.get("SOURCE_DATE_EPOCH") or str(_FIRST_ZIP_TIME)
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise SettingsError(f"SOURCE_DATE_EPOCH must be a whole number of seconds, not {text!r}")
    return min(max(int(text), _FIRST_ZIP_TIME), _LAST_ZIP_TIME)
