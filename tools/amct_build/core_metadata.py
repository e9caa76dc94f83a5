"""Parse and write the METADATA file of a wheel, which is PKG-INFO in an sdist."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

Field = Sequence[str]  # a name and a value


class CoreMetadata(NamedTuple):
    fields: Sequence[Field]  # in their order; a name may come several times
    body: str = ""

    @classmethod
    def read(cls, path: Path) -> "CoreMetadata":
        from email.parser import HeaderParser  # slow, so builds call this through `cached_call`

        message = HeaderParser().parsestr(path.read_bytes().decode())
        return cls(message.items(), str(message.get_payload()))

    def to_bytes(self) -> bytes:
        head = "".join(f"{name}: {value}\n" for name, value in self.fields)
        return (f"{head}\n{self.body}" if self.body else head).encode()

    def get_all(self, name: str) -> list[str]:
        return [value for other, value in self.fields if other.lower() == name.lower()]

    def get(self, name: str) -> str:
        return next(iter(self.get_all(name)), "").strip()

    def with_value(self, name: str, value: str) -> "CoreMetadata":
        """Return a copy in which a field that is there has another value."""
        fields = [(other, value if other == name else old) for other, old in self.fields]
        return self._replace(fields=fields)

    def with_added(self, fields: Iterable[Field]) -> "CoreMetadata":
        """Return a copy with those of the fields that it lacks."""
        new = [(name, value) for name, value in fields if value not in self.get_all(name)]
        return self._replace(fields=[*self.fields, *new])

    def without(self, name: str) -> "CoreMetadata":
        return self._replace(fields=[field for field in self.fields if field[0] != name])
