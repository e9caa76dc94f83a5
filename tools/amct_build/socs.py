"""List the chips that can be built for, and the names that mean them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .errors import SettingsError

DEFAULT_SOC = "ascend910b"
_SMALL_LETTER = re.compile(r"(?<=^Ascend950.._\d{3})[A-Z]$")  # the B of Ascend950PR_957B


class Soc(NamedTuple):
    name: str
    arch: str
    family: str = ""
    chips: tuple[str, ...] = ()  # lower case; a final * stands for any ending
    usual_chip: str = ""
    named_chip: str = ""  # if the user named one
    spellings: tuple[str, ...] = ()  # `chips`, as the tree that adds this SOC writes them
    is_in_all: bool = True  # whether `--soc all` means it too

    @property
    def chip(self) -> str:
        """Name a chip of this SOC. CANN opens `<chip>.ini` by this very spelling."""
        listed = (name for name in self.chips if not name.endswith("*"))
        name = self.named_chip or self.usual_chip or next(listed, self.name)
        usual = _usual_spelling(name)
        for spelling in self.spellings:
            if _matches(name, spelling.lower()) and not (spelling.islower() or spelling.isupper()):
                start = spelling.removesuffix("*")
                return start + usual[len(start) :]
        return usual

    @property
    def is_cpu(self) -> bool:
        return self.name == "cpu"

    def has_chip(self, chip: str) -> bool:
        return any(_matches(chip.lower(), pattern) for pattern in self.chips)


def _matches(chip: str, pattern: str) -> bool:
    return chip.startswith(pattern[:-1]) if pattern.endswith("*") else chip == pattern


def _usual_spelling(chip: str) -> str:
    """Spell a lower-case name as in Ascend910B4-1, Ascend950DT_95A1 and Ascend950PR_957b."""
    if not chip.startswith("ascend"):
        return chip
    capitals = "Ascend" + chip.removeprefix("ascend").upper().replace("910B4_1", "910B4-1")
    capitals = capitals.replace("VIR", "Vir")  # Ascend310P3Vir01
    return _SMALL_LETTER.sub(lambda letter: letter[0].lower(), capitals)


_A2 = ("1", "2", "2c", "3", "4", "4_1", "4-1")
_A3 = ("91", "92", "81", "82", "72", "62", "63")

SOCS = (
    Soc(
        "ascend910b",
        "dav-2201",
        "A2",
        tuple(f"ascend910b{ending}" for ending in _A2),
        "ascend910b1",
    ),
    Soc(
        "ascend910_93",
        "dav-2201",
        "A3",
        tuple(f"ascend910_93{ending}" for ending in _A3),
        "ascend910_9382",
    ),
    Soc("ascend950", "dav-3510", "A5", ("ascend950pr_*", "ascend950dt_*"), "ascend950pr_9599"),
    # Most operators cannot run on it, so it must be asked for.
    Soc("ascend310p", "dav-2002", "", ("ascend310p*",), "ascend310p3", is_in_all=False),
    Soc("cpu", "cpu", is_in_all=False),
)


def find_soc(word: str, known: Sequence[Soc]) -> Soc:
    """Find the SOC that a SOC name, a chip name or a family means, in any letter case."""
    text = word.strip().lower()
    for soc in known:
        if text and text == soc.family.lower():
            return soc
        for name in (text, f"ascend{text}"):
            if name == soc.name:
                return soc
            if soc.has_chip(name):
                return soc._replace(named_chip=name)
    problem = f"unknown SOC {word!r}" if text else "a SOC name is missing"
    raise SettingsError(problem, fix=choices(known))


def soc_of_chip(chip: str, known: Sequence[Soc]) -> Soc | None:
    """Find the SOC of a chip, whose name may lack "Ascend", as npu-smi prints it."""
    text = chip.strip().lower()
    for soc in known:
        for name in filter(soc.has_chip, (text, f"ascend{text}")):
            return soc._replace(named_chip=name)
    return None


def choices(known: Sequence[Soc]) -> str:
    return "choose from " + ", ".join(soc.name for soc in known)
