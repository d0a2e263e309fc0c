// Tells whether both ends of a stream hold the same bytes, so that those need not cross it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace clutch {

struct Digest {
  // The 128-bit XXH3 of the bytes. It is not cryptographic, so the client picks a random seed.
  static Digest Of(std::span<const char> bytes, uint64_t seed);
  bool operator==(const Digest&) const = default;

  uint64_t seed = 0;
  uint64_t low = 0;
  uint64_t high = 0;
};

// For what is kept on disk: the bytes behind their digest, and back.
std::string WithDigest(std::string_view bytes);
std::optional<std::string_view> WithoutDigest(std::string_view checked);

}  // namespace clutch
