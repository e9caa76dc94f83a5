"""Sorts the option maps into options of the CANN provider and entries of ONNX Runtime's session.

ONNX Runtime ignores a session entry that it does not know. So this file refuses every option that
can change results and would not be obeyed.
"""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

_SWITCH = "1|0"
# Each option of the CANN provider, and the pattern of its values.
_PROVIDER_OPTIONS = {
    "npu_mem_limit": "[0-9]+",
    "arena_extend_strategy": "kNextPowerOfTwo|kSameAsRequested",
    "enable_cann_graph": _SWITCH,
    "enable_cann_subgraph": _SWITCH,
    "dump_graphs": _SWITCH,
    "dump_om_model": _SWITCH,
    "precision_mode": (
        "force_fp16|force_fp32|allow_fp32_to_fp16|must_keep_origin_dtype|allow_mix_precision"
    ),
    "op_select_impl_mode": "high_performance|high_precision",
    "optypelist_for_implmode": ".*",
}
# The provider gives these to CANN when it compiles its first graph, and never again.
COMPILER_DEFAULTS = {
    "precision_mode": "force_fp16",
    "op_select_impl_mode": "high_performance",
    "optypelist_for_implmode": "",
}
# GE's names for the provider's options.
_ALIASES = {
    "ge.exec.precision_mode": "precision_mode",
    "ge.exec.precision_mode_v2": "precision_mode",
    "precision_mode_v2": "precision_mode",
    "ge.opSelectImplmode": "op_select_impl_mode",
    "ge.optypelistForImplmode": "optypelist_for_implmode",
}
_PRECISION_MODES_V2 = {
    "fp16": "force_fp16",
    "origin": "must_keep_origin_dtype",
    "mixed_float16": "allow_mix_precision",
}
# The session entries whose values are checked: all that can change results, and the usual others.
_SESSION_ENTRIES = {
    "optimization.disable_specified_optimizers": ".*",
    "optimization.enable_gelu_approximation": _SWITCH,
    "mlas.enable_gemm_fastmath_arm64_bfloat16": _SWITCH,
    "session.allow_released_opsets_only": _SWITCH,
    "session.disable_aot_function_inlining": _SWITCH,
    "session.disable_cpu_ep_fallback": _SWITCH,
    "session.disable_double_qdq_remover": _SWITCH,
    "session.disable_prepacking": _SWITCH,
    "session.disable_quant_qdq": _SWITCH,
    "session.dynamic_block_base": "[0-9]+",
    "session.enable_quant_qdq_cleanup": _SWITCH,
    "session.force_spinning_stop": _SWITCH,
    "session.inter_op.allow_spinning": _SWITCH,
    "session.intra_op.allow_spinning": _SWITCH,
    "session.intra_op_thread_affinities": ".*",
    "session.qdq_matmulnbits_accuracy_level": "[0-4]",
    "session.qdqisint8allowed": _SWITCH,
    "session.set_denormal_as_zero": _SWITCH,
    "session.strict_shape_type_inference": _SWITCH,
    "session.use_device_allocator_for_initializers": _SWITCH,
    "session.use_env_allocators": _SWITCH,
    "session.x64quantprecision": _SWITCH,
}
_KNOWN = [*_PROVIDER_OPTIONS, *_ALIASES, *_SESSION_ENTRIES]
# Parts of the names of GE's and ONNX Runtime's options that change values, types or layouts.
# For example ge.exec.allow_hf32, ge.exec.modify_mixlist and ge.insertOpFile.
_CHANGES_RESULTS = re.compile(
    "precision|mixlist|dtype|datatype|[fh][pf](16|32)|impl_?mode|deterministic|overflow|compress"
    "|calibration|quant(?!_dump)|insert_?op|fusion_?switch|optimization_?(switch|level)|fallback"
    "|output_?node|input_?format",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Options:
    provider: dict[str, str] = field(default_factory=dict)
    session: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def sort_options(source: str, given: Mapping[str, Any]) -> Options:
    """Check one option map. `source` is its name."""
    options = Options()
    for key, value in given.items():
        text = _as_text(source, key, value)
        if name := provider_name(key):
            text = _provider_value(name, key, text)
            if options.provider.setdefault(name, text) != text:
                raise ValueError(f"{key} and another name of {name} disagree; give only one")
        elif source == "session" and (name := session_name(key)):
            options.session[name] = _checked(name, text, _SESSION_ENTRIES[name])
        elif key == "device_id":
            options.warnings.append("ignores 'device_id': device_ids chooses the devices")
        elif key.startswith("ge."):
            refuse_unless_harmless(key)
            options.warnings.append(f"ignores {key!r}: ONNX Runtime has no such option")
        elif source == "session":
            refuse_unless_harmless(key)
            options.session[key] = _as_switch(text)
            options.warnings.append(f"passes {key!r} on unchecked: ONNX Runtime may ignore it")
        else:
            check_known(key, _PROVIDER_OPTIONS, "provider option")
    return options


def provider_name(key: str) -> str | None:
    """Return the option of the provider that a key means, or None."""
    return key if key in _PROVIDER_OPTIONS else _ALIASES.get(key)


def session_name(key: str) -> str | None:
    """Return the session entry that a key means, with or without "session.", or None."""
    return next((name for name in (key, f"session.{key}") if name in _SESSION_ENTRIES), None)


def refuse_unless_harmless(key: str) -> None:
    """Refuse an unknown option that is misspelled, or that can change results."""
    spellings = {name.removeprefix("session.").lower(): name for name in _KNOWN}
    spelling = key.removeprefix("session.").lower()
    close = difflib.get_close_matches(spelling, spellings, n=1, cutoff=0.85)
    hint = f"did you mean {spellings[close[0]]!r}?" if close else "remove it"
    if _CHANGES_RESULTS.search(key):
        raise ValueError(f"the option {key!r} can change results, and is not supported; {hint}")
    if close:
        raise ValueError(f"unknown option {key!r}; {hint}")


def check_known(key: object, known: Collection[str], kind: str) -> None:
    if key not in known:
        close = difflib.get_close_matches(str(key), known, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
        raise ValueError(f"unknown {kind} {key!r}; {hint}")


def _provider_value(name: str, key: str, text: str) -> str:
    if key.endswith("precision_mode_v2"):
        return _PRECISION_MODES_V2[_checked(key, text, "|".join(_PRECISION_MODES_V2))]
    return _checked(name, text, _PROVIDER_OPTIONS[name])


def _checked(name: str, text: str, pattern: str) -> str:
    if pattern == _SWITCH:
        text = _as_switch(text)
    if not re.fullmatch(pattern, text):
        raise ValueError(f"the option {name} must match {pattern}, not {text!r}")
    return text


def _as_switch(text: str) -> str:
    # ONNX Runtime compares a switch with "1", so "true" would turn it off.
    return {"true": "1", "false": "0"}.get(text.lower(), text)


def _as_text(source: str, key: str, value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    except TypeError as error:
        raise ValueError(f"{source}[{key!r}] is no JSON value: {error}") from None
