"""Define the manifest, in which a wheel describes itself. docs/wheels.md explains its fields."""

from typing import TypedDict

MANIFEST = "_manifest.json"
MANIFEST_FORMAT = 4  # the newest


class _OptionalInSoc(TypedDict, total=False):
    at_least: dict[str, str]  # minor versions, by their packages
    environment: str
    other_archs: list[str]  # for which it holds device code too
    cann: str  # if the wheel is for several toolkits


class SocRecord(_OptionalInSoc):
    """One variant, in the manifest."""

    name: str
    arch: str
    folder: str
    operators: dict[str, list[str]]  # their packages, by their names
    links: dict[str, str]  # minor versions, by their packages
    vendors: list[str]


class KnownSoc(TypedDict):
    name: str
    arch: str
    family: str
    chips: list[str]


class _OptionalInManifest(TypedDict, total=False):
    not_a_release: str


class Manifest(_OptionalInManifest):
    format: int
    name: str
    version: str
    tag: str
    tool: str
    cann: str | None
    torch: str | None
    torch_npu: str | None
    compiler: str | None
    glibc: str | None
    socs: list[SocRecord]
    known_socs: list[KnownSoc]
