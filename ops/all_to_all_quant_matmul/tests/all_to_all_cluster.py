"""Real gloo processes on loopback, which run this module's functions on request."""

import multiprocessing
import os
import traceback
from datetime import timedelta

import ml_dtypes  # noqa: F401 (gives NumPy the names of the narrow dtypes)
import numpy as np
import torch
import torch.distributed as dist
from amct_ops.all_to_all_quant_matmul import all_to_all_quant_matmul
from torch.utils.checkpoint import checkpoint

# The smaller groups leave out rank 0, so that a rank in the group differs from its global one.
MEMBERS = {2: [5, 7], 4: [1, 2, 4, 6], 8: list(range(8))}
PATIENCE = 240

LAYOUTS = {
    "contiguous": lambda t: t,
    "transposed": lambda t: t.transpose(0, -1).contiguous().transpose(0, -1),
    "every other": lambda t: torch.stack([t, t], dim=-1)[..., 1],
    "offset": lambda t: torch.cat([t[..., :1], t], dim=-1)[..., 1:],
}


class Cluster:
    def __init__(self, store):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch"])
        self._pipes, self._processes = [], []
        for rank in MEMBERS[8]:
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(rank, str(store), theirs), daemon=True)
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)

    def run(self, function, case, **options):
        """Call `function(group, arguments, **options)` on each rank that has arguments."""
        busy = []
        for rank, arguments in zip(MEMBERS[len(case)], case):
            if arguments is not None:
                self._pipes[rank].send((function, len(case), arguments, options))
                busy.append(self._pipes[rank])
        replies = [pipe.recv() if pipe.poll(PATIENCE) else (None, "no reply") for pipe in busy]
        failures = [failure for _, failure in replies if failure]
        assert not failures, "\n".join(failures)
        return [result for result, _ in replies]

    def close(self):
        for process in self._processes:
            process.kill()
            process.join()


def _serve(rank, store, pipe):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    timeout = timedelta(seconds=PATIENCE / 2)
    dist.init_process_group(
        "gloo", store=dist.FileStore(store), rank=rank, world_size=8, timeout=timeout
    )
    groups = {size: dist.new_group(ranks, timeout) for size, ranks in MEMBERS.items()}
    while True:
        function, size, arguments, options = pipe.recv()
        try:
            pipe.send((function(groups[size], arguments, **options), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))


def to_torch(arguments, layout="contiguous"):
    def convert(name, value):
        if isinstance(value, np.ndarray):
            bits = torch.from_numpy(value.view(f"i{value.itemsize}").copy())
            return LAYOUTS[layout](bits).view(getattr(torch, value.dtype.name))
        return getattr(torch, value) if name.endswith("dtype") and isinstance(value, str) else value

    return {name: convert(name, value) for name, value in arguments.items()}


def _to_numpy(tensor):
    name = str(tensor.dtype).removeprefix("torch.").replace("float4_e2m1fn_x2", "uint8")
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32}[tensor.itemsize]
    return tensor.view(bits).numpy().view(name)


def _results(outputs):
    assert all(t is None or (t.is_contiguous() and not t.requires_grad) for t in outputs)
    return [None if output is None else _to_numpy(output) for output in outputs]


def call(group, arguments, layout="contiguous", path="", threads=1, views=None, raw=False):
    """`views` gives the torch dtypes to view some of the tensors as."""
    os.environ["AMCT_OPS_CPU"] = path
    torch.set_num_threads(threads)
    tensors = to_torch(arguments, layout)
    tensors["x2_scale"].requires_grad_(tensors["x2_scale"].dtype == torch.float32)
    viewed = {name: tensors[name].view(dtype) for name, dtype in (views or {}).items()}
    given = {**tensors, **viewed, "world_size": group.size()}
    if raw:
        outputs = torch.ops.amct.all_to_all_quant_matmul(hcom=group.group_name, **given)
    else:
        outputs = all_to_all_quant_matmul(hcom=group, **given)
    assert outputs[1] is None or outputs[1].dtype == given["x1"].dtype
    for name, value in arguments.items():
        if isinstance(value, np.ndarray):
            assert _to_numpy(tensors[name].detach()).tobytes() == value.tobytes(), f"{name} changed"
    return _results(outputs)


def refusal(group, arguments, path=""):
    """Return the error's message, and how many collectives the call began."""
    os.environ["AMCT_OPS_CPU"] = path
    before = group._get_sequence_number_for_group()
    message = None
    try:
        all_to_all_quant_matmul(
            **{"hcom": group.group_name, "world_size": 2, **to_torch(arguments)}
        )
    except RuntimeError as error:
        message = str(error)
    return message, group._get_sequence_number_for_group() - before


def opcheck(group, arguments):
    options = to_torch(arguments)
    # opcheck looks for changed inputs with allclose, which torch lacks for the one-byte floats.
    for name, value in list(options.items()):
        if torch.is_tensor(value) and value.is_floating_point() and value.itemsize == 1:
            options.update({name: value.view(torch.uint8), f"{name}_dtype": value.dtype})
    operands = options.pop("x1"), options.pop("x2"), group.group_name, group.size()
    return torch.library.opcheck(torch.ops.amct.all_to_all_quant_matmul.default, operands, options)


def call_compiled(group, batches):
    """Run each set of arguments through one compiled graph."""
    torch.compiler.reset()
    ranks = group.size()

    @torch.compile(fullgraph=True, dynamic=True)
    def layer(arguments):
        return all_to_all_quant_matmul(hcom=group, world_size=ranks, **arguments)

    with torch._dynamo.config.patch(error_on_recompile=True):
        return [_results(layer(to_torch(arguments))) for arguments in batches]


def call_compiled_and_use_some(group, calls, backend, way):
    """Make the calls in one compiled graph. It returns only the y of the `wanted` ones."""
    torch.compiler.reset()
    common = {"hcom": group.group_name, "world_size": group.size()}
    wanted = calls["wanted"]
    raw = torch.ops.amct.all_to_all_quant_matmul
    function = raw if way.startswith("raw") else all_to_all_quant_matmul

    def layers():
        results = [function(**common, **arguments)[0] for arguments in batches]
        return [results[index] for index in wanted]

    def scaled(gain):
        return [y * gain for y in layers()]

    @torch.compile(fullgraph=True, backend=backend)
    def model(gain):
        if way.endswith("checkpoint"):
            return checkpoint(scaled, gain, use_reentrant=False)
        if way.endswith("cond"):
            return torch.cond(gain > 0, scaled, lambda gain: scaled(-gain), (gain,))
        return layers()

    batches = [to_torch(arguments) for arguments in calls["arguments"]]
    gain = torch.ones(1, requires_grad=way.endswith("checkpoint"))
    # A graph from the disk cache would show what an earlier build did.
    with torch._functorch.config.patch(enable_autograd_cache=False):
        return _results([y.detach() for y in model(gain)])
