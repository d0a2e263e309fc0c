// Compresses segments with zstd, each by itself. Its input and output are copies, since another
// process can change shared memory under it.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace clutch {

class Compressor {
 public:
  Compressor();

  // Empty unless that saves an eighth. Valid until the next call.
  std::span<const char> Compress(std::span<const char> bytes, int level);
  // They must fill `into` exactly.
  absl::Status Decompress(std::span<const char> compressed, std::span<char> into);

 private:
  std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)> compressing_;
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> decompressing_;
  std::vector<char> plain_;
  std::vector<char> compressed_;
};

}  // namespace clutch
