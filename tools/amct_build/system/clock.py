"""Fix the one time that a build's output may hold, so that building again gives the same bytes."""

import os
import re
import time

from ..errors import SettingsError

_FIRST_ZIP_TIME = 315532800  # 1980
_LAST_ZIP_TIME = 4354819199

# from datetime import date
IMPORTS_CLOCK = re.compile(r"^\s*(import|from)\b.*\b(date)?time\b", re.MULTILINE)


def has_todays_date(version: str) -> bool:
    """Tell whether a version holds the date, as setuptools-scm's does for a changed tree."""
    return any(time.strftime("%Y%m%d", now) in version for now in (time.localtime(), time.gmtime()))


def timestamp() -> int:
    text = os.environ.get("SOURCE_DATE_EPOCH") or str(_FIRST_ZIP_TIME)
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise SettingsError(f"SOURCE_DATE_EPOCH must be a whole number of seconds, not {text!r}")
    return min(max(int(text), _FIRST_ZIP_TIME), _LAST_ZIP_TIME)
