"""The config, and what of it reaches ONNX Runtime."""

import json

import onnxruntime
import pytest
from amct_ops.graph_session import GraphSession

CANN = "CANNExecutionProvider"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{", "config is not valid JSON"),
        ("[]", "config must be a JSON object"),
        ({"instance_cuont": 2}, "did you mean 'instance_count'"),
        ({"device": "gpu"}, "not 'gpu'"),
        ({"instance_count": 0}, "instance_count must be a positive integer, not 0"),
        ({"instance_count": True}, "not True"),
        ({"instance_exec_blocks": -1}, "instance_exec_blocks must be"),
        ({"device_exec_blocks": 0}, "positive integer or -1"),
        ({"device_exec_blocks": -2}, "positive integer or -1"),
        ({"threads": 0}, "threads must be a positive integer, not 0"),
        ({"max_batch_size": -1}, "positive integer or 0"),
        ({"device_ids": "0, 0"}, "names a device twice"),
        ({"device_ids": [1, 1]}, "names a device twice"),
        *(({"device_ids": ids}, "device_ids must be") for ids in ([], "", "0,a", [-1], 0, [0.0])),
        ({"static_model": "false"}, "static_model must be true or false"),
        ({"inputs": {"x": [2, "3"]}}, r"inputs\['x'\] must be"),
        ({"global": []}, "global must map names"),
        ({"session": {"key": {1}}}, r"session\['key'\] is no JSON value"),
        (
            {"global": {"precison_mode": ""}},
            "option 'precison_mode'; did you mean 'precision_mode'",
        ),
        ({"graph": {"ge.exec.precision_mode": "fp8"}}, "precision_mode must match.*not 'fp8'"),
        ({"graph": {"npu_mem_limit": 1.5}}, "npu_mem_limit must match"),
        ({"graph": {"enable_cann_graph": "yes"}}, "enable_cann_graph must match"),
        (
            {"graph": {"ge.exec.precision_mode": "force_fp16", "precision_mode": "force_fp32"}},
            "disagree",
        ),
        ({"session": {"precison_mode": "force_fp32"}}, "did you mean 'precision_mode'"),
        ({"session": {"session.disable_cpu_ep_falback": 1}}, "did you mean 'session.disable_cpu"),
        ({"session": {"session.set_denormals_as_zero": 1}}, "did you mean 'session.set_denormal_"),
        ({"session": {"session.disable_quant_qdq": "yes"}}, "disable_quant_qdq must match"),
        ({"global": {"session.disable_cpu_ep_fallback": 1}}, "unknown provider option"),
        ({"global": {"ge.exec.precison_mode": "force_fp32"}}, "mean 'ge.exec.precision_mode'"),
        ({"session": {"ge.exec.precision_mode_v2": "cube_hif8"}}, "must match fp16"),
        *(
            ({where: {key: "1"}}, f"'{key}' can change results, and is not supported")
            for where in ("global", "session", "graph")
            for key in ("ge.exec.allow_hf32", "ge.exec.modify_mixlist", "ge.deterministic")
        ),
        (
            {"device": "npu", "graph": {"enable_cann_graph": 0, "precision_mode": "force_fp32"}},
            r"CANN does not get \['precision_mode'\]",
        ),
    ],
)
def test_bad_config_is_refused(model, config, message):
    with pytest.raises(ValueError, match=message):
        GraphSession(model, config)


def test_config_must_be_a_dict_or_text(model):
    with pytest.raises(TypeError, match="not list"):
        GraphSession(model, [])


def test_session_entries_arrive_as_strings(model, spy):
    values = ["a b", True, False, None, 1, 1e9, 0.5, [1, "é"], {"k": [None]}]
    texts = ["a b", "1", "0", "null", "1", "1000000000", "0.5", '[1,"é"]', '{"k":[null]}']
    entries = {f"key{index}": value for index, value in enumerate(values)}
    with pytest.warns(UserWarning, match="on unchecked"):
        session = GraphSession(model, json.dumps({"session": entries}))
    with session:
        (options,) = (session.get_session_options() for session in spy.alive)
        assert [options.get_session_config_entry(key) for key in entries] == texts


@pytest.mark.parametrize("key", ["session.disable_cpu_ep_fallback", "disable_cpu_ep_fallback"])
@pytest.mark.parametrize(("on", "off"), [(True, False), ("true", "False"), (1, 0), ("1", "0")])
def test_switch_of_the_session_is_obeyed_in_every_spelling(model, key, on, off):
    GraphSession(model, {"session": {key: off}}).close()
    with pytest.raises(RuntimeError, match="disabled fallback to the CPU"):
        GraphSession(model, {"session": {key: on}})


@pytest.mark.parametrize("where", ["global", "session", "graph", "GE_NPU_CONFIG"])
@pytest.mark.parametrize(
    ("key", "value", "arrives"),
    [
        ("precision_mode", "force_fp32", ("precision_mode", "force_fp32")),
        ("ge.exec.precision_mode", "force_fp32", ("precision_mode", "force_fp32")),
        ("ge.exec.precision_mode_v2", "origin", ("precision_mode", "must_keep_origin_dtype")),
        ("ge.opSelectImplmode", "high_precision", ("op_select_impl_mode", "high_precision")),
        ("ge.optypelistForImplmode", "Gelu", ("optypelist_for_implmode", "Gelu")),
    ],
)
def test_compiler_option_reaches_the_provider_from_every_map(
    model, cann_options, monkeypatch, where, key, value, arrives
):
    config = {where: {key: value}}
    if where == "GE_NPU_CONFIG":
        monkeypatch.setenv(where, json.dumps(config.pop(where)))
    GraphSession(model, {"device": "npu", "device_ids": [0], **config}).close()
    assert arrives in cann_options[0].items()


def test_environment_cannot_drop_a_precision(model, monkeypatch):
    monkeypatch.setenv("GE_NPU_CONFIG", '{"npu_mem_limit": 5}')
    with pytest.raises(ValueError, match=r"\['precision_mode'\] would be lost"):
        GraphSession(model, {"global": {"precision_mode": "force_fp32"}})


@pytest.mark.parametrize(("config", "threads"), [({}, 0), ({"threads": 3}, 3)])
def test_thread_count_can_be_set(model, spy, config, threads):
    with GraphSession(model, config):
        (options,) = (session.get_session_options() for session in spy.alive)
        assert options.intra_op_num_threads == threads


def test_each_device_gets_the_merged_options(model, cann_options):
    config = {
        "device": "npu",
        "device_ids": "3, 1",
        "global": {
            "precision_mode": "force_fp16",
            "dump_om_model": False,
            "npu_mem_limit": 2**33,
        },
        "graph": {"ge.exec.precision_mode": "force_fp32", "enable_cann_subgraph": True},
    }
    GraphSession(model, config).close()
    assert sorted(options.pop("device_id") for options in cann_options) == ["1", "3"]
    assert cann_options == 2 * [
        {
            "precision_mode": "force_fp32",
            "enable_cann_subgraph": "1",
            "npu_mem_limit": "8589934592",
            "dump_graphs": "0",
            "dump_om_model": "0",
        }
    ]


def test_dump_graph_is_the_providers_job_on_an_npu(model, cann_options, tmp_path):
    GraphSession(model, {"device": "npu", "device_ids": [0], "dump_graph": True}).close()
    assert cann_options == [{"device_id": "0", "dump_graphs": "1", "dump_om_model": "0"}]
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.parametrize(
    ("variable", "limit", "mode"),
    [('{"precision_mode": "force_fp32"}', None, "force_fp32"), ("{}", None, None), ("", "5", None)],
)
def test_environment_replaces_global_whole(model, cann_options, monkeypatch, variable, limit, mode):
    monkeypatch.setenv("GE_NPU_CONFIG", variable)
    GraphSession(
        model, {"device": "npu", "device_ids": [0], "global": {"npu_mem_limit": 5}}
    ).close()
    (options,) = cann_options
    assert (options.get("npu_mem_limit"), options.get("precision_mode")) == (limit, mode)


@pytest.mark.parametrize("variable", ["{bad", "3"])
def test_bad_environment_is_not_ignored(model, monkeypatch, variable):
    monkeypatch.setenv("GE_NPU_CONFIG", variable)
    with pytest.raises(ValueError, match="GE_NPU_CONFIG"):
        GraphSession(model)


@pytest.mark.parametrize(
    ("where", "key"),
    [("global", "ge.a"), ("graph", "ge.b"), ("session", "ge.c"), ("graph", "device_id")],
)
def test_options_without_effect_are_dropped_aloud(model, cann_options, where, key):
    with pytest.warns(UserWarning, match=f"ignores '{key}'") as caught:
        GraphSession(model, {"device": "npu", "device_ids": [0], where: {key: 7}}).close()
    assert [warning.filename for warning in caught] == [__file__]
    assert "7" not in cann_options[0].values()


def test_missing_provider_is_an_error(model, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(RuntimeError, match="pip install onnxruntime-cann"):
        GraphSession(model, {"device": "npu"})


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_provider_that_does_not_load_is_no_quiet_run_on_the_cpu(model, spy, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CANN])
    with pytest.raises(RuntimeError, match=r"CANN ?ExecutionProvider") as failure:
        GraphSession(model, {"device": "npu", "device_ids": [2]})
    assert failure.value.__cause__
    assert not spy.alive
