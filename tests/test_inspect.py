"""`ops_build inspect`, on our wheels, on other people's and on broken ones."""

import json
import struct
import sys
import zipfile
from pathlib import Path

import pytest

from trees import device_code, empty_environment, index_environment, library, members, run

STORED = Path(__file__).parent / "stored"
RECORD = "x-1.dist-info/RECORD"


def write(path, contents):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    return path


def test_our_wheel_shows_its_manifest_and_no_path_of_ours(tree, tmp_path):
    tree.build("--soc", "ascend950,cpu")
    manifest = tree.json("inspect", tree.wheel)["manifest"]
    assert [(soc["name"], soc["arch"]) for soc in manifest["socs"]] == [
        ("ascend950", "dav-3510"),
        ("cpu", "cpu"),
    ]
    assert manifest["socs"][0]["operators"] == {"a": ["a"], "b": ["b"]}
    assert (manifest["format"], manifest["cann"], manifest["torch"]) == (1, "9.0.0", None)
    assert not any(str(tmp_path.parent).encode() in data for data in members(tree.wheel).values())
    assert "ascend950: a, b (dav-3510)" in tree.run("inspect", tree.wheel).stdout


def test_manifest_of_format_1_is_read_whole(empty):
    text = (STORED / "manifest-1.json").read_text()
    contents = {"amct_ops/_manifest.json": text, RECORD: ""}
    contents["amct_ops/_socs/ascend950/a/k.o"] = device_code(0x940000)
    contents["amct_ops/_socs/ascend910b/a/k.o"] = device_code(0x940000)
    report = empty.json("inspect", write(empty / "x-1-py3-none-any.whl", contents), check=False)
    assert report["manifest"] == json.loads(text)
    assert [(f["code"], f["where"]) for f in report["findings"]] == [
        ("wrong-arch", "amct_ops/_socs/ascend950/a/k.o")
    ]


def test_manifest_of_format_2_is_read_whole(empty):
    text = (STORED / "manifest-2.json").read_text()
    kernel = "amct_ops/_socs/ascend950-cp310-torch2.7/a/k.o"
    contents = {"amct_ops/_manifest.json": text, kernel: device_code(0x940000), RECORD: ""}
    report = empty.json("inspect", write(empty / "x-1-py3-none-any.whl", contents), check=False)
    assert report["manifest"] == json.loads(text)
    assert {(f["code"], f["where"]) for f in report["findings"]} == {("wrong-arch", kernel)}


def test_manifest_of_format_3_is_read_whole(empty):
    text = (STORED / "manifest-3.json").read_text()
    contents = {"acme/_manifest.json": text, "acme/_ops_build/_start.py": "", RECORD: ""}
    contents |= {"acme/a2.o": device_code(0x940000), "acme/a5.o": device_code(0x990000)}
    report = empty.json("inspect", write(empty / "x-1-py3-none-any.whl", contents))
    assert report["manifest"] == json.loads(text)
    assert report["findings"] == []


def test_manifest_of_format_4_is_read_whole(empty):
    text = (STORED / "manifest-4.json").read_text()
    kernel = "amct_ops/_socs/ascend950-cann8.5/a/k.o"
    contents = {"amct_ops/_manifest.json": text, kernel: device_code(0x940000), RECORD: ""}
    report = empty.json("inspect", write(empty / "x-1-py3-none-any.whl", contents), check=False)
    assert report["manifest"] == json.loads(text)
    assert {(f["code"], f["where"]) for f in report["findings"]} == {("wrong-arch", kernel)}


def test_later_manifest_is_shown_but_not_interpreted(empty):
    wheel = write(empty / "x.whl", {"amct_ops/_manifest.json": '{"format": 99}', RECORD: ""})
    assert "newer than this ops_build" in empty.run("inspect", wheel).stdout


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ({"x.py": ""}, "no .dist-info/RECORD"),
        ({"x.py": "", RECORD: "x.py,sha256=AAAA,0"}, "x.py: it does not match its hash"),
        ({RECORD: "x.py,sha256=AAAA,0"}, "x.py: it is in the RECORD, but not in the wheel"),
        ({"amct_ops/_manifest.json": "{", RECORD: ""}, "_manifest.json"),
        ({"amct_ops/_manifest.json": '{"format": 1, "socs": [1]}', RECORD: ""}, "_manifest.json"),
        ({"amct_ops/_manifest.json": "[]", RECORD: ""}, "_manifest.json"),
    ],
)
def test_unsound_wheel_is_refused_with_its_cause(empty, contents, cause):
    assert cause in empty.fails("inspect", write(empty / "x.whl", contents))


def test_damaged_library_does_not_hide_the_others(empty):
    contents = {
        "x/libempty.so": "",
        "x/libx.so": library(empty, "libx.so").read_bytes(),
        RECORD: "",
    }
    report = empty.json("inspect", write(empty / "x.whl", contents), check=False)
    assert [(f["code"], f["where"]) for f in report["findings"]] == [("damaged", "x/libempty.so")]
    assert [binary["path"] for binary in report["binaries"]] == ["x/libx.so"]
    assert "libempty.so is not an ELF library" in report["error"]


def test_another_machines_loader_and_an_absent_torch_are_no_findings(empty, tmp_path):
    needed = [library(empty, name) for name in ("ld-linux-aarch64.so.1", "libc10.so")]
    data = library(empty, "libx.so", "", *needed).read_bytes()
    contents = {"x/libx.so": data[:18] + bytes([183, 0]) + data[20:], RECORD: ""}
    wheel = write(empty / "x-1-py3-none-linux_aarch64.whl", contents)
    python = empty_environment(tmp_path / "bare")
    assert empty.json("inspect", "--python", python, wheel)["findings"] == []


def test_damaged_archive_is_named(tree):
    tree.build("a")
    data = tree.wheel.read_bytes()
    for spoilt in (b"", b"text", data[:-30], data[:500] + bytes(40) + data[540:]):
        assert "bad.whl is not a sound wheel" in tree.fails(
            "inspect", tree.write("bad.whl", spoilt)
        )
    assert "gone.whl is not a file" in tree.fails("inspect", "gone.whl")


def test_limits_are_checked_before_anything_is_unpacked(empty):
    many = write(empty / "many.whl", dict.fromkeys(map(str, range(100_001)), ""))
    assert "100,001 members; the limit is 100,000" in empty.fails("inspect", many)
    large = write(empty / "large.whl", dict.fromkeys(map(str, range(9)), ""))
    data = bytearray(large.read_bytes())
    at = 0
    while (at := data.find(b"PK\1\2", at + 1)) > 0:
        struct.pack_into("<L", data, at + 24, 0xFFFF0000)
    large.write_bytes(data)
    assert "35 GiB; the limit is 32 GiB" in empty.fails("inspect", large)


def test_member_names_stay_text_and_stay_inside(empty, tmp_path):
    name = f"../../../..{tmp_path}/[red]\x1b[2J.o"
    wheel = write(empty / "x.whl", {name: device_code(1), RECORD: ""})
    shown = empty.run("inspect", wheel).stdout
    assert "[red]\\x1b[2J.o" in shown
    assert not list(tmp_path.glob("*.o"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("requirement", "archs", "expected"),
    [
        ("pto-kernels==0.1.7", ["dav-2201"], {"duplicate", "runpath"}),
        ("vllm-ascend==0.23.0", ["dav-2201"], {"aclnn"}),
        ("mx-driving-a5==26.2.0.post2", ["dav-3510"], {"aclnn"}),
    ],
)
def test_public_wheels(empty, requirement, archs, expected):
    platforms = ["--platform=manylinux_2_34_x86_64", "--platform=manylinux2014_x86_64"]
    download = ["download", "--no-deps", "--python-version=3.11", *platforms, requirement]
    run([sys.executable, "-m", "pip", *download], env=index_environment(empty.env), cwd=empty.root)
    report = empty.json("inspect", *empty.root.glob("*.whl"))
    assert (report["archs"], report["manifest"], report["error"]) == (archs, None, None)
    assert {finding["code"] for finding in report["findings"]} == {"not-found", *expected}
    leaks = any("/tmp/pip-build-env-" in finding["message"] for finding in report["findings"])
    assert leaks == ("runpath" in expected)
