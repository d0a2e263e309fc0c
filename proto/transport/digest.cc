#include "proto/transport/digest.h"

#include <xxh_x86dispatch.h>

namespace clutch {

Digest Digest::Of(std::span<const char> bytes, uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed_dispatch(bytes.data(), bytes.size(), seed);
  return {seed, hash.low64, hash.high64};
}

}  // namespace clutch
