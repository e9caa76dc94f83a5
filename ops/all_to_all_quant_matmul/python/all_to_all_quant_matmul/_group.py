"""Finds the name that the operator takes for a process group."""

from __future__ import annotations

from typing import Any

import torch


def name_of(group: torch.distributed.ProcessGroup, world_size: int, device: torch.device) -> str:
    # torch.distributed gives None before it is set up, and a number to a rank outside the group.
    if not isinstance(group, torch.distributed.ProcessGroup):
        raise RuntimeError(
            "all_to_all_quant_matmul: hcom must be a process group that this rank is in, "
            f"or its name, not {group!r}"
        )
    if group.size() != world_size:
        raise RuntimeError(
            f"all_to_all_quant_matmul: world_size is {world_size}, "
            f"but the group has {group.size()} ranks"
        )
    if device.type != "npu":
        return group.group_name
    return _communicator_name(group.group_name, device)


def _communicator_name(group_name: Any, device: torch.device) -> str:
    c10d: Any = torch.distributed.distributed_c10d
    backend = c10d._resolve_process_group(group_name)._get_backend(device)
    return str(backend.get_hccl_comm_name(torch.distributed.get_rank()))


# Has the compiler call the function and not trace it. `torch.compiler.assume_constant_result` does
# the same, but would load the whole compiler for every user.
_communicator_name._dynamo_marked_constant = True  # type: ignore[attr-defined]
