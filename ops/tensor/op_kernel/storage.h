// A block of bytes that lives on the host or on one NPU.
#pragma once

#include <cstddef>
#include <memory>

namespace amct {

// Any other device is an NPU's number.
inline constexpr int kHost = -1;

class Storage {
 public:
  // Copies `bytes` from `source`, which lies on `source_device`.
  static std::shared_ptr<Storage> Copy(const void* source, int source_device, size_t bytes,
                                       int device);

  Storage(size_t bytes, int device);
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  void* data() const { return data_; }
  size_t bytes() const { return bytes_; }
  int device() const { return device_; }

 private:
  void* data_;
  size_t bytes_;
  int device_;
};

}  // namespace amct
