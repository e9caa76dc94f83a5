"""The stand-in's checks do fire; otherwise a kernel that passes them would prove nothing."""

import subprocess

import pytest

import standin

MISTAKES = {
    "": None,
    "pipe.InitBuffer(spare, 192 * 1024);": "the buffers fit in the UB",
    "Add(out, in, in, 65);": "an access stays in its buffer",
    "Add(out[1], in, in, 8);": "a UB address is a multiple of 32",
    "Add(in[8], in, in, 16);": "operands overlap wholly or not at all",
    "DataCopyPad(global, out, {1, 32, 0, 0, 0});": "through a queue",
    "Add(out, in, in, 8); Add(out, out, in, 8);": "a barrier follows a write",
    "Add(out, in, in, 8); PipeBarrier<PIPE_V>(); Add(out, out, in, 8);": None,
    "Div(out.ReinterpretCast<float>(), zeros, zeros, 8);": "a floating-point number is finite",
    "outputs.EnQue(out); DataCopyPad(global, outputs.DeQue<int32_t>(), {2, 32, 0, 200, 0});": (
        "a copy stays in its global tensor"
    ),
    "outputs.AllocTensor<int32_t>();": "AllocTensor has a free buffer",
    "inputs.FreeTensor(in); Add(out, in, in, 8);": "a tensor is held while in use",
    "Gather(out, in, out.ReinterpretCast<uint32_t>(), 0, 16384);": "at most 255 repeats",
    "outputs.EnQue(out); DataCopyPad(global[60], outputs.DeQue<int32_t>(), {1, 32, 0, 0, 0});": (
        "a copy stays in its global tensor"
    ),
}

PROGRAM = """
#include "kernel_operator.h"
using namespace AscendC;

__global__ __vector__ void kernel(__gm__ int32_t* data, int mistake) {
  GlobalTensor<int32_t> global;
  global.SetGlobalBuffer(data, 64);
  TPipe pipe;
  TQue<TPosition::VECIN, 1> inputs;
  TQue<TPosition::VECOUT, 1> outputs;
  TBuf<TPosition::VECCALC> spare;
  pipe.InitBuffer(inputs, 1, 256);
  pipe.InitBuffer(outputs, 1, 256);
  LocalTensor<int32_t> in = inputs.AllocTensor<int32_t>(), out = outputs.AllocTensor<int32_t>();
  DataCopyPad(in, global, {1, 256, 0, 0, 0}, {false, 0, 0, 0});
  inputs.EnQue(in);
  in = inputs.DeQue<int32_t>();
  const LocalTensor<float> zeros = in.ReinterpretCast<float>();
  switch (mistake) { CASES }
}

int main(int, char** argv) {
  int32_t data[64] = {};
  kernel<<<1, nullptr, nullptr>>>(data, atoi(argv[1]));
}
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    cases = "".join(f"case {number}: {code} break;\n" for number, code in enumerate(MISTAKES))
    (folder / "k.asc").write_text(PROGRAM.replace("CASES", cases))
    bisheng = standin.bisheng(standin.make_toolkit(folder))
    subprocess.run(
        [bisheng, "--npu-arch=dav-2201", "-c", "k.asc", "-o", "k.o"], cwd=folder, check=True
    )
    subprocess.run([bisheng, "k.o", "-o", "k"], cwd=folder, check=True)
    return folder / "k"


@pytest.mark.parametrize(("number", "rule"), list(enumerate(MISTAKES.values())))
def test_a_mistake_stops_the_kernel_with_its_rule(program, number, rule):
    result = subprocess.run([program, str(number)], capture_output=True, text=True)
    assert (result.returncode == 0) == (rule is None)
    assert (rule or "") in result.stderr
