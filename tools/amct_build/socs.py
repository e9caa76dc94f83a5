"""The chips that can be built for, and the names that mean them."""

from collections.abc import Sequence
from typing import NamedTuple

from .errors import SettingsError


class Soc(NamedTuple):
    name: str
    arch: str
    family: str = ""
    chips: tuple[str, ...] = ()  # lower case; a final * stands for any ending
    usual_chip: str = ""
    named_chip: str = ""  # if --soc named one

    @property
    def chip(self) -> str:
        """A chip of this SOC, as Huawei writes it."""
        listed = (name for name in self.chips if not name.endswith("*"))
        name = self.named_chip or self.usual_chip or next(listed, self.name)
        return f"Ascend{name[6:].upper()}" if name.startswith("ascend") else name

    @property
    def is_cpu(self) -> bool:
        return self.name == "cpu"

    def has_chip(self, chip: str) -> bool:
        return any(
            chip.lower().startswith(name[:-1]) if name.endswith("*") else chip.lower() == name
            for name in self.chips
        )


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
    Soc("cpu", "cpu"),
)


def find_soc(word: str, known: Sequence[Soc]) -> Soc:
    """The SOC that a SOC name, a chip name or a family means, in any letter case."""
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
    soc = next((soc for soc in known if soc.has_chip(chip)), None)
    return soc and soc._replace(named_chip=chip.lower())


def choices(known: Sequence[Soc]) -> str:
    return "choose from " + ", ".join(soc.name for soc in known)
