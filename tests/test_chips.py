"""Which chip a build is for, and how the build is told its name."""

import pytest

from amct_build.settings import load_settings
from amct_build.socs import find_soc
from trees import returning

ADDED_SOC = """
[[tool.ops_build.socs]]
name = "older"
arch = "dav-1001"
chips = ["Ascend910ProB", "ascend310p*"]
"""


@pytest.mark.parametrize(
    ("typed", "chip"),
    [
        ("910b2c", "Ascend910B2C"),
        ("910B4_1", "Ascend910B4-1"),
        ("ASCEND910_9391", "Ascend910_9391"),
        ("Ascend950PR_957b", "Ascend950PR_957b"),
        ("950DT_950X", "Ascend950DT_950x"),
        ("ascend950dt_95a1", "Ascend950DT_95A1"),
        ("910prob", "Ascend910ProB"),
        ("older", "Ascend910ProB"),
        ("310p3", "Ascend310P3"),
    ],
)
def test_chip_is_spelt_as_its_file_in_cann(tmp_path, typed, chip):
    (tmp_path / "pyproject.toml").write_text(ADDED_SOC)
    assert find_soc(typed, load_settings(tmp_path, {}).socs).chip == chip


@pytest.fixture
def told(solo):
    """`solo`, whose `value()` is the chip that it was built for."""
    solo.add("a", 'target_compile_definitions(a PRIVATE CHIP="${CHIP}")')
    solo.write("a/a.c", returning("CHIP"))
    solo.write("a/op.toml", "defines = { CHIP = '{chip}' }")
    return solo


def test_soc_version_names_the_chip_when_nothing_else_does(told):
    told.env["SOC_VERSION"] = "ascend950pr_957b"
    for flags, chip in (
        ([], "Ascend950PR_957b"),
        (["--soc", "A5"], "Ascend950PR_957b"),
        (["--soc", "A5,950PR_9589"], "Ascend950PR_9589"),
        (["--soc", "A2"], "Ascend910B1"),
    ):
        told.build(*flags)
        assert told.value("a") == chip


def test_unknown_soc_version_is_refused_only_where_it_would_decide(solo):
    solo.env["SOC_VERSION"] = "Ascend310B4"
    assert "in: $SOC_VERSION" in solo.fails()
    assert solo.json("build", "--dry-run", env={"OPS_BUILD_SOC": "cpu"})["socs"] == ["cpu"]
    solo.run("clean")


def test_two_chips_of_one_soc_are_refused(told):
    assert "Ascend910B3 and Ascend910B4 are both" in told.fails("--soc", "910B3", "--soc", "910B4")
    assert told.json("build", "--dry-run", "--soc", "910B3,Ascend910B3")["socs"] == ["ascend910b"]
