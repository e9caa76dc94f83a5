"""The scanner for device code, on sound and damaged files."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from amct_build.errors import DamagedError
from amct_build.system.elf import read_binary, read_symbols
from amct_build.system.files import CHUNK
from trees import device_code, run

SEEDED = settings(derandomize=True, max_examples=400, deadline=None, database=None)


def library_with(folder, section):
    (folder / "section").write_bytes(section)
    source = r"""
        #include <stdio.h>
        asm(".section .aicore_binary,\"a\"\n.incbin \"section\"\n.text");
        int greet(void) { return puts("hello"); }
    """
    flags = ["-shared", "-fPIC", "-Wl,-soname,libx.so,-rpath,/opt/x", "-o", "libx.so"]
    run(["cc", *flags, "-xc", "-"], input=source, cwd=folder)
    return folder / "libx.so"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return library_with(tmp_path_factory.mktemp("elf"), b"\0\0\0" + device_code(0x930000))


def test_facts_are_those_it_was_linked_with(sound):
    binary = read_binary(sound, "libx.so")
    assert (binary.archs, binary.needed) == (["dav-2201"], ["libc.so.6"])
    assert (binary.soname, binary.runpath) == ("libx.so", "/opt/x")
    assert binary.glibc in ("2.2.5", "2.17")
    symbols = read_symbols(sound)
    assert b"greet" in symbols.defined
    assert symbols.required == {b"puts"}


@pytest.mark.parametrize("before", [CHUNK - 60, CHUNK - 30, CHUNK - 2, CHUNK])
def test_code_is_found_across_the_reading_boundary(tmp_path, before):
    path = library_with(tmp_path, bytes(before) + device_code(0x990000)[:52])
    assert read_binary(path, "libx.so").archs == ["dav-3510"]


def test_host_elf_in_a_device_section_is_no_device_code(tmp_path, sound):
    path = library_with(tmp_path, sound.read_bytes()[:64] + b"\x7fELF\2\1")
    assert read_binary(path, "libx.so").archs == []


@SEEDED
@given(st.data())
def test_every_truncation_is_refused(sound, data):
    whole = sound.read_bytes()
    path = sound.with_name("cut.so")
    path.write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
    with pytest.raises(DamagedError, match=r"cut\.so"):
        read_binary(path, "cut.so")


@SEEDED
@given(st.data())
def test_damage_gives_an_error_that_names_the_file_or_true_facts(sound, data):
    content = bytearray(sound.read_bytes())
    code = content.index(device_code(0x930000))
    # The headers and tables lie at either end.
    places = st.integers(0, 1500) | st.integers(len(content) - 4500, len(content) - 1)
    for place, value in data.draw(
        st.lists(st.tuples(places, st.binary(min_size=1, max_size=8)), min_size=1, max_size=6)
    ):
        content[place : place + len(value)] = value
    path = sound.with_name("spoilt.so")
    path.write_bytes(content)
    try:
        binary = read_binary(path, "spoilt.so")
        read_symbols(path)
    except DamagedError as error:
        assert "spoilt.so" in str(error)  # noqa: PT017
    else:
        if binary.machine != "ascend" and content[code : code + 64] == device_code(0x930000):
            assert binary.archs in ([], ["dav-2201"])
