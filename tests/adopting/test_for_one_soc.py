"""The keys `environment` and `for.<soc>`, and the placeholders that came with them."""

from habits import DEFINE, printed_by, word_operator
from trees import script


def test_variables_reach_only_their_own_operator(tree):
    word_operator(tree, "set(word $ENV{WORD})" + DEFINE)
    tree.add("b", 'if(DEFINED ENV{WORD})\nmessage(FATAL_ERROR "leaked")\nendif()')
    for word in ("one", "two"):
        tree.write(
            "a/op.toml", f'environment = {{ WORD = "{word}-{{cann_version}}-{{{{root}}}}" }}'
        )
        tree.build()
        assert tree.value("a") == f"{word}-9.0.0-{{root}}"
    assert tree.build() == {"a": "current", "b": "current"}


def test_path_can_be_extended(solo):
    word_operator(solo, printed_by("say-word"))
    script(solo / "bin/say-word", "echo found")
    solo.write("a/op.toml", 'environment = { PATH = "{root}/bin:$PATH" }')
    solo.build()
    assert solo.value("a") == "found"


def test_compiler_flags_of_one_operator_do_not_reach_another_through_detection(tree):
    word_operator(tree, "set(word ${CMAKE_C_COMPILER})" + DEFINE)
    compiler = script(tree.root.parent / "own-cc", 'exec cc "$@"')
    tree.write("a/op.toml", f'environment = {{ CC = "{compiler}" }}')
    tree.build("b", "--only")
    tree.build()
    assert tree.value("a") == str(compiler)


def test_tables_for_one_soc_are_merged_and_other_values_replaced(solo):
    word_operator(
        solo, "file(READ ${CMAKE_BINARY_DIR}/made made)\nset(word ${A}${B}${made})" + DEFINE
    )
    settings = """
        defines = { A = "a", B = "b" }
        commands = ["printf all > {build}/made"]
        [for.ascend950]
        defines = { B = "B" }
        commands = ["printf 950 > {build}/made"]
    """
    solo.write("a/op.toml", settings)
    solo.build("--soc", "ascend910b,ascend950")
    assert solo.value("a", env={"AMCT_OPS_SOC": "ascend910b"}) == "aball"
    assert solo.value("a", env={"AMCT_OPS_SOC": "ascend950"}) == "aB950"


def test_abi_is_the_one_that_torch_reports(solo):
    word_operator(solo, "set(word ${ABI})" + DEFINE)
    solo.write("a/op.toml", 'defines = { ABI = "{cxx11_abi}" }')
    solo.build()
    code = "import torch; print(int(torch.compiled_with_cxx11_abi()))"
    assert solo.value("a") == solo.python("-c", code).stdout.strip()
