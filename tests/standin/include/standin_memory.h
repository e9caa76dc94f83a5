// Tensors, queues and copies between global memory and a core's unified buffer (UB).
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <vector>

enum pipe_t { PIPE_V, PIPE_MTE2, PIPE_MTE3, PIPE_ALL };

namespace standin {

constexpr uint32_t kBlockBytes = 32;
// Fresh memory and padding hold this, so that a kernel that relies on either goes wrong.
constexpr uint8_t kJunk = 0xA5;

inline uint64_t WholeBlocks(uint64_t bytes) {
  return (bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
}

struct Buffer {
  std::vector<uint8_t> bytes;
  bool allocated = false;
  bool queued = false;
  // A chip's pipes run side by side, so only a queue may hand a buffer from one to another.
  // PIPE_ALL means that any may take it.
  pipe_t owner = PIPE_ALL;
};

// Bytes that a vector instruction has written since the last barrier. On dav-2201 a later vector
// instruction may run before they are there.
struct Written {
  const Buffer* buffer;
  uint64_t begin;
  uint64_t end;
};
inline thread_local std::vector<Written> in_flight;

// A queue waits for the writes to a buffer that passes through it.
inline void FinishWrites(const Buffer* buffer) {
  const auto is_its = [=](const Written& written) { return written.buffer == buffer; };
  in_flight.erase(std::remove_if(in_flight.begin(), in_flight.end(), is_its), in_flight.end());
}

}  // namespace standin

namespace AscendC {

enum class TPosition { VECIN, VECOUT, VECCALC };

template <pipe_t pipe>
void PipeBarrier() {
  if (pipe == PIPE_V || pipe == PIPE_ALL) standin::in_flight.clear();
}

template <typename T>
class LocalTensor {
 public:
  LocalTensor() = default;
  explicit LocalTensor(standin::Buffer* buffer, uint64_t offset = 0)
      : buffer_(buffer), offset_(offset) {}

  LocalTensor operator[](uint32_t index) const {
    return LocalTensor(buffer_, offset_ + index * sizeof(T));
  }
  template <typename U>
  LocalTensor<U> ReinterpretCast() const {
    return LocalTensor<U>(buffer_, offset_);
  }

  // The stand-in's own: the tensor's elements, once `pipe` is found free to touch `count` of them.
  T* Access(pipe_t pipe, uint64_t count) const {
    using standin::Require;
    Require(buffer_ && buffer_->allocated && !buffer_->queued, "a tensor is held while in use");
    Require(offset_ % standin::kBlockBytes == 0, "a UB address is a multiple of 32");
    Require(offset_ + count * sizeof(T) <= buffer_->bytes.size(), "an access stays in its buffer");
    Require(buffer_->owner == PIPE_ALL || buffer_->owner == pipe,
            "a buffer passes from one pipe to another through a queue");
    for (const standin::Written& written : standin::in_flight) {
      const bool apart = written.end <= offset_ || offset_ + count * sizeof(T) <= written.begin;
      Require(written.buffer != buffer_ || apart, "a barrier follows a write whose result is used");
    }
    buffer_->owner = pipe;
    return reinterpret_cast<T*>(buffer_->bytes.data() + offset_);
  }
  void MarkWritten(uint64_t count) const {
    standin::in_flight.push_back({buffer_, offset_, offset_ + count * sizeof(T)});
  }
  standin::Buffer* buffer() const { return buffer_; }

 private:
  standin::Buffer* buffer_ = nullptr;
  uint64_t offset_ = 0;
};

template <typename T>
class GlobalTensor {
 public:
  void SetGlobalBuffer(T* data, uint64_t size) {
    data_ = data;
    size_ = size;
  }
  GlobalTensor operator[](uint64_t index) const {
    standin::Require(index <= size_, "an index stays in its global tensor");
    GlobalTensor rest;
    rest.SetGlobalBuffer(data_ + index, size_ - index);
    return rest;
  }

  // The stand-in's own.
  T* Access(uint64_t bytes) const {
    standin::Require(bytes <= size_ * sizeof(T), "a copy stays in its global tensor");
    return data_;
  }

 private:
  T* data_ = nullptr;
  uint64_t size_ = 0;
};

template <TPosition position, int32_t depth>
class TQue {
 public:
  template <typename T>
  LocalTensor<T> AllocTensor() {
    for (size_t tries = 0; tries < buffers_.size(); ++tries) {
      standin::Buffer& buffer = buffers_[next_++ % buffers_.size()];
      if (buffer.allocated) continue;
      buffer.allocated = true;
      buffer.owner = position == TPosition::VECIN ? PIPE_MTE2 : PIPE_V;
      std::memset(buffer.bytes.data(), standin::kJunk, buffer.bytes.size());
      return LocalTensor<T>(&buffer);
    }
    standin::Require(false, "AllocTensor has a free buffer");
    return {};
  }
  template <typename T>
  bool EnQue(const LocalTensor<T>& tensor) {
    standin::Require(queue_.size() < depth, "a queue holds no more than its depth");
    standin::FinishWrites(tensor.buffer());
    tensor.buffer()->queued = true;
    queue_.push_back(tensor.buffer());
    return true;
  }
  template <typename T>
  LocalTensor<T> DeQue() {
    standin::Require(!queue_.empty(), "DeQue follows an EnQue");
    standin::Buffer* buffer = queue_.front();
    queue_.pop_front();
    buffer->queued = false;
    buffer->owner = position == TPosition::VECIN ? PIPE_V : PIPE_MTE3;
    return LocalTensor<T>(buffer);
  }
  template <typename T>
  void FreeTensor(LocalTensor<T>& tensor) {
    standin::FinishWrites(tensor.buffer());
    tensor.buffer()->allocated = false;
  }

 private:
  friend class TPipe;
  std::vector<standin::Buffer> buffers_;
  std::deque<standin::Buffer*> queue_;
  size_t next_ = 0;
};

template <TPosition position>
class TBuf {
 public:
  template <typename T>
  LocalTensor<T> Get() {
    return LocalTensor<T>(&buffer_);
  }

 private:
  friend class TPipe;
  standin::Buffer buffer_;
};

class TPipe {
 public:
  TPipe() { standin::in_flight.clear(); }

  template <TPosition position, int32_t depth>
  bool InitBuffer(TQue<position, depth>& queue, uint8_t count, uint32_t bytes) {
    for (int i = 0; i < count; ++i) queue.buffers_.push_back(Take(bytes));
    return true;
  }
  template <TPosition position>
  bool InitBuffer(TBuf<position>& scratch, uint32_t bytes) {
    scratch.buffer_ = Take(bytes);
    scratch.buffer_.allocated = true;
    return true;
  }

 private:
  standin::Buffer Take(uint32_t bytes) {
    standin::Require(bytes > 0, "a buffer is not empty");
    used_ += standin::WholeBlocks(bytes);
    standin::Require(used_ <= standin::UbBytes(), "the buffers fit in the UB");
    return {std::vector<uint8_t>(standin::WholeBlocks(bytes), standin::kJunk)};
  }
  uint64_t used_ = 0;
};

struct DataCopyExtParams {
  uint16_t blockCount;
  uint32_t blockLen;
  uint32_t srcStride;
  uint32_t dstStride;
  uint32_t rsv;
};

template <typename T>
struct DataCopyPadExtParams {
  bool isPad;
  uint8_t leftPadding;
  uint8_t rightPadding;
  T paddingValue;
};

// The stand-in's own: a copy's runs. The gap after a run is given in bytes for global memory. For
// the UB it is in blocks, and there a run fills whole blocks.
template <typename T>
struct Runs {
  Runs(const DataCopyExtParams& params, uint64_t global_gap, uint64_t local_gap)
      : count(params.blockCount),
        bytes(params.blockLen),
        global_pitch(bytes + global_gap),
        local_pitch(standin::WholeBlocks(bytes) + local_gap * standin::kBlockBytes) {
    standin::Require(count >= 1 && count <= 4095, "blockCount is in range");
    standin::Require(bytes >= 1 && bytes < (1 << 21), "blockLen is in range");
    standin::Require(bytes % sizeof(T) == 0, "blockLen is in bytes, of whole elements");
  }
  uint8_t* In(const GlobalTensor<T>& tensor) const {
    return reinterpret_cast<uint8_t*>(tensor.Access((count - 1) * global_pitch + bytes));
  }
  uint8_t* In(const LocalTensor<T>& tensor, pipe_t pipe) const {
    const uint64_t extent = (count - 1) * local_pitch + standin::WholeBlocks(bytes);
    return reinterpret_cast<uint8_t*>(tensor.Access(pipe, extent / sizeof(T)));
  }

  uint64_t count;
  uint64_t bytes;
  uint64_t global_pitch;
  uint64_t local_pitch;
};

template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                 const DataCopyExtParams& params, const DataCopyPadExtParams<T>& pad) {
  standin::Require(!pad.isPad && !pad.leftPadding && !pad.rightPadding,
                   "the stand-in takes no padding");
  const Runs<T> runs(params, params.srcStride, params.dstStride);
  uint8_t* to = runs.In(dst, PIPE_MTE2);
  const uint8_t* from = runs.In(src);
  for (uint64_t i = 0; i < runs.count; ++i) {
    std::memset(to + i * runs.local_pitch, standin::kJunk, standin::WholeBlocks(runs.bytes));
    std::memcpy(to + i * runs.local_pitch, from + i * runs.global_pitch, runs.bytes);
  }
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                 const DataCopyExtParams& params) {
  const Runs<T> runs(params, params.dstStride, params.srcStride);
  uint8_t* to = runs.In(dst);
  const uint8_t* from = runs.In(src, PIPE_MTE3);
  for (uint64_t i = 0; i < runs.count; ++i) {
    std::memcpy(to + i * runs.global_pitch, from + i * runs.local_pitch, runs.bytes);
  }
}

}  // namespace AscendC
