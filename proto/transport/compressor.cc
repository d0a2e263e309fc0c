#include "proto/transport/compressor.h"

#include <zstd.h>

#include <algorithm>

namespace clutch {

Compressor::Compressor()
    : compressing_(nullptr, ZSTD_freeCCtx), decompressing_(nullptr, ZSTD_freeDCtx) {}

std::span<const char> Compressor::Compress(std::span<const char> bytes, int level) {
  if (!compressing_) compressing_.reset(ZSTD_createCCtx());
  if (!compressing_) return {};
  plain_.assign(bytes.begin(), bytes.end());
  const size_t room = bytes.size() - bytes.size() / 8;
  compressed_.resize(std::max(compressed_.size(), room));
  const size_t size = ZSTD_compressCCtx(compressing_.get(), compressed_.data(), room, plain_.data(),
                                        plain_.size(), level);
  return {compressed_.data(), ZSTD_isError(size) ? 0 : size};
}

absl::Status Compressor::Decompress(std::span<const char> compressed, std::span<char> into) {
  if (!decompressing_) decompressing_.reset(ZSTD_createDCtx());
  if (!decompressing_) return absl::ResourceExhaustedError("out of memory");
  plain_.resize(into.size());
  // The library also has decoders for formats from before its first release.
  if (!std::string_view(compressed).starts_with("\x28\xB5\x2F\xFD") ||
      ZSTD_findFrameCompressedSize(compressed.data(), compressed.size()) != compressed.size() ||
      ZSTD_decompressDCtx(decompressing_.get(), plain_.data(), plain_.size(), compressed.data(),
                          compressed.size()) != into.size())
    return absl::DataLossError("a compressed segment is malformed");
  std::ranges::copy(plain_, into.begin());
  return absl::OkStatus();
}

}  // namespace clutch
