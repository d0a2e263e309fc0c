#pragma once

#include <fstream>

#include "proto/base/files.h"

namespace clutch::daemon {

// A file of /proc or of a cgroup. What is missing, or is no number, counts as zero.
class KernelFile {
 public:
  explicit KernelFile(const std::filesystem::path& path)
      : text_("\n" + ReadFile(path).value_or("")) {}

  uint64_t number() const { return (*this)[""]; }
  // On the first line that starts so.
  uint64_t operator[](const std::string& label) const {
    const size_t at = text_.find("\n" + label);
    return at == std::string::npos ? 0 : std::strtoull(&text_[at + 1 + label.size()], nullptr, 10);
  }

 private:
  std::string text_;
};

// Whether the kernel took it.
template <typename Value>
bool WriteKernelFile(const std::filesystem::path& path, const Value& value) {
  return !(std::ofstream(path, std::ios::in) << value << std::flush).fail();
}

}  // namespace clutch::daemon
