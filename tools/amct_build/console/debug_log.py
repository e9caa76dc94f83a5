"""Show the reasons for the tool's decisions on standard error, under `OPS_BUILD_LOG=debug`."""

import logging
import os

from .stream import harmless


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"debug: {record.relativeCreated / 1000:.3f} s: {harmless(record.getMessage())}"


def start_if_wanted() -> None:
    logger = logging.getLogger("amct_build")
    if os.environ.get("OPS_BUILD_LOG", "").lower() == "debug" and not logger.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter())
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
        logger.propagate = False
