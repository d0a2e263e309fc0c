#include "proto/transport/digest.h"

#include <xxh_x86dispatch.h>

namespace clutch {

Digest Digest::Of(std::span<const char> bytes, uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed_dispatch(bytes.data(), bytes.size(), seed);
  return {seed, hash.low64, hash.high64};
}

std::string WithDigest(std::string_view bytes) {
  const Digest digest = Digest::Of(bytes, 0);
  return std::string(reinterpret_cast<const char*>(&digest), sizeof digest).append(bytes);
}

std::optional<std::string_view> WithoutDigest(std::string_view checked) {
  Digest digest;
  if (checked.copy(reinterpret_cast<char*>(&digest), sizeof digest) != sizeof digest)
    return std::nullopt;
  checked.remove_prefix(sizeof digest);
  return Digest::Of(checked, 0) == digest ? std::optional(checked) : std::nullopt;
}

}  // namespace clutch
