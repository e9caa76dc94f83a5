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
    texts = ["a b", "true", "false", "null", "1", "1000000000", "0.5", '[1,"é"]', '{"k":[null]}']
    with GraphSession(model, json.dumps({"session": dict(zip(texts, values))})):
        (options,) = (session.get_session_options() for session in spy.alive)
        assert [options.get_session_config_entry(text) for text in texts] == texts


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
            "enable_cann_graph": False,
            "npu_mem_limit": 2**33,
        },
        "graph": {"ge.exec.precision_mode": "force_fp32", "enable_cann_subgraph": True},
    }
    GraphSession(model, config).close()
    assert sorted(options.pop("device_id") for options in cann_options) == ["1", "3"]
    assert cann_options == 2 * [
        {
            "precision_mode": "force_fp32",
            "enable_cann_graph": "0",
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
