#include "client/memory/mirror.h"

#include <cstring>

#include "client/process/address_space.h"

namespace clutch::client {
namespace {

// Writes no byte of `to` that has not changed in `from`, since its owner may be writing there.
void CarryChanges(const char* from, char* agreed, char* to, size_t size) {
  constexpr size_t kBlock = 1024;
  for (size_t start = 0; start < size; start += kBlock) {
    const size_t length = std::min(kBlock, size - start);
    if (std::memcmp(from + start, agreed + start, length) == 0) continue;
    for (size_t at = start; at < start + length; at += sizeof(uint64_t)) {
      uint64_t now = 0;
      uint64_t before = 0;
      const auto load = [&](size_t bytes) {
        std::memcpy(&now, from + at, bytes);
        std::memcpy(&before, agreed + at, bytes);
        std::memcpy(agreed + at, &now, bytes);
      };
      size - at >= sizeof now ? load(sizeof now) : load(size - at);
      for (uint64_t changed = now ^ before; changed != 0;) {
        const int shift = std::countr_zero(changed) & ~7;
        to[at + shift / 8] = static_cast<char>(now >> shift);
        changed &= ~(uint64_t{0xFF} << shift);
      }
    }
  }
}

}  // namespace

Mirror::Mirror(std::span<char> host, char* twin, std::span<char> shared)
    : host_(host), twin_(twin) {
  static_assert(std::endian::native == std::endian::little);
  if (shared.empty()) shared = host.last(0);
  for (const std::span<char> own :
       {std::span(host.data(), shared.data()), std::span(End(shared), End(host))}) {
    const char* start = twin + (own.data() - host.data());
    if (!own.empty()) stretches_.push_back({own, {start, start + own.size()}});
  }
}

void Mirror::Carry(std::span<char> part, bool to_device) {
  for (Stretch& stretch : stretches_) {
    const std::span<char> own = Overlap(stretch.host, part);
    if (own.empty()) continue;
    char* twin = twin_ + (own.data() - host_.data());
    CarryChanges(to_device ? own.data() : twin, &stretch.agreed[own.data() - stretch.host.data()],
                 to_device ? twin : own.data(), own.size());
  }
}

}  // namespace clutch::client
