// The all-to-all exchange on the CPU, over a process group of torch.distributed.
#pragma once

#include <torch/version.h>

#include <algorithm>
#include <cstring>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "../../common/quant/call.h"

namespace amct::quant {

inline c10::intrusive_ptr<c10d::ProcessGroup> FindGroup(const Call& call) {
  const std::string& name = call["hcom"].toStringRef();
  c10::intrusive_ptr<c10d::ProcessGroup> group;
  try {
    group = c10d::resolve_process_group(name);
  } catch (const c10::Error&) {
    call.Fail("hcom must be the group_name of a live process group, not '", name, "'");
  }
  const int64_t world_size = call["world_size"].toInt();
  call.Require(group->getSize() == world_size, "world_size is ", world_size, ", but group '", name,
               "' has ", group->getSize(), " ranks");
  return group;
}

// Sends the r-th share of the rows to rank r, and lays the shares that arrive side by side.
// The tensor must have the same size on all ranks: gloo ends the process if it gets too many bytes.
inline at::Tensor Exchange(c10d::ProcessGroup& group, const at::Tensor& tensor) {
  const int64_t ranks = group.getSize();
  const int64_t rows = tensor.size(0) / ranks;
  // As bytes, because gloo refuses most of the narrow dtypes.
  at::Tensor sent = Contiguous(tensor).as_strided({tensor.numel()}, {1}).view(at::kByte);
  at::Tensor received = sent.new_empty(sent.sizes());
  std::vector<int64_t> equal_shares;
#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 213
  group.all_to_all_single(received, sent, equal_shares, equal_shares)->wait();
#else
  group.alltoall_base(received, sent, equal_shares, equal_shares)->wait();
#endif

  at::Tensor joined = tensor.new_empty({rows, tensor.numel() / rows});
  joined.view(at::kByte)
      .view({rows, ranks, -1})
      .copy_(received.view({ranks, rows, -1}).transpose(0, 1));
  return joined;
}

// Raises on every rank unless all have an x1 of one shape and format. That also settles whether
// x1_scale is exchanged, and its shape.
inline void RequireSameX1(const Call& call, c10d::ProcessGroup& group, Format format) {
  struct Description {
    int64_t rows, columns, format;
  };
  const auto text = [](const Description& x1) {
    return c10::str(Name(static_cast<Format>(x1.format)), " of shape [", x1.rows, ", ", x1.columns,
                    "]");
  };

  const at::Tensor x1 = call.Tensor("x1");
  const Description own{x1.size(0), x1.size(1), static_cast<int64_t>(format)};
  const int64_t ranks = group.getSize();
  const at::Tensor sent = x1.new_empty({ranks, sizeof own}, at::kByte);
  std::fill_n(static_cast<Description*>(sent.data_ptr()), ranks, own);
  const at::Tensor received = Exchange(group, sent);

  const auto* all = static_cast<const Description*>(received.const_data_ptr());
  for (int64_t rank = 1; rank < ranks; ++rank) {
    if (std::memcmp(&all[rank], &all[0], sizeof own) == 0) continue;
    call.Fail("x1 must have the same shape and dtype on all ranks, but is ", text(all[0]),
              " on rank 0 of the group and ", text(all[rank]), " on rank ", rank);
  }
}

}  // namespace amct::quant
