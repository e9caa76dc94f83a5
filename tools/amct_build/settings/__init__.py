"""Check every setting against one table, wherever it comes from."""

from .load import COMMAND_LINE, PREFIX, load_operator_settings, load_settings
from .table import (
    BACKEND_TABLE,
    OPERATOR_TABLE,
    SOC_TABLE,
    TABLE,
    OperatorSettings,
    ProjectSettings,
    Settings,
    as_markdown,
)
from .values import GENERATORS, is_import_name

__all__ = [
    "BACKEND_TABLE",
    "COMMAND_LINE",
    "GENERATORS",
    "OPERATOR_TABLE",
    "PREFIX",
    "SOC_TABLE",
    "TABLE",
    "OperatorSettings",
    "ProjectSettings",
    "Settings",
    "as_markdown",
    "is_import_name",
    "load_operator_settings",
    "load_settings",
]
