#include "client/memory/mirror.h"

#include <cstring>
#include <utility>

#include "client/process/address_space.h"
#include "client/process/parallel_copy.h"
#include "client/process/threads.h"

namespace clutch::client {
namespace {

using Bytes = char __attribute__((vector_size(16)));

// Below this, asking who else could be writing costs more than allowing for it.
constexpr size_t kMinExclusiveBytes = size_t{32} << 10;

Bytes LoadBytes(const char* at) {
  Bytes bytes;
  std::memcpy(&bytes, at, sizeof bytes);
  return bytes;
}

// Each reads `from` only once, since its owner may be writing there. This one writes no byte of
// `to` that has not changed in `from`, for the same reason.
void CarryExactly(const char* from, char* agreed, char* to, size_t size) {
  char unchanged = 0;
  for (size_t at = 0; at < size; ++at) {
    const char now = *static_cast<const volatile char*>(from + at);
    *static_cast<volatile char*>(now != std::exchange(agreed[at], now) ? to + at : &unchanged) =
        now;
  }
}

// With `exclusive`, nothing else writes to `to` meanwhile.
void CarryChanges(const char* from, char* agreed, char* to, size_t size, bool exclusive) {
  size_t at = 0;
  for (; at + sizeof(Bytes) <= size; at += sizeof(Bytes)) {
    const Bytes now = LoadBytes(from + at);
    const Bytes changed = now != LoadBytes(agreed + at);
    const int mask = __builtin_ia32_pmovmskb128(changed);
    if (mask == 0) continue;
    if (mask != 0xFFFF && !exclusive) {
      CarryExactly(from + at, agreed + at, to + at, sizeof(Bytes));
      continue;
    }
    const Bytes merged = (now & changed) | (LoadBytes(to + at) & ~changed);
    std::memcpy(to + at, &merged, sizeof merged);
    std::memcpy(agreed + at, &now, sizeof now);
  }
  CarryExactly(from + at, agreed + at, to + at, size - at);
}

}  // namespace

Mirror::Mirror(const RangeSet& downloads, std::span<char> host, char* twin, std::span<char> shared,
               char* agreed)
    : downloads_(downloads), host_(host), twin_(twin) {
  if (shared.empty()) shared = host.last(0);
  const std::span head(host.data(), shared.data());
  stretches_ = {{head, agreed}, {{End(shared), End(host)}, agreed + head.size()}};
}

void Mirror::Share(std::span<char> shared) {
  char* const agreed = stretches_.front().agreed;
  stretches_ = {{{host_.data(), shared.data()}, agreed},
                {{End(shared), End(host_)}, agreed + (End(shared) - host_.data())}};
}

void Mirror::BeforeCommand(std::span<char> part) {
  ToDevice(part);
  ++running_commands_;
}

void Mirror::AfterCommand(std::span<char> part) {
  --running_commands_;
  Carry(part, false,
        is_private && Overlap(stretches_.front().host, part).size() >= kMinExclusiveBytes &&
            !downloads_.MayOverlap(part) && IsApplicationStopped());
}

void Mirror::ToDevice(std::span<char> part) {
  if (std::exchange(filled_, true)) return Carry(part, true, running_commands_ == 0);
  for (const auto& [own, agreed] : stretches_) {
    InPieces(own.size(), [&](size_t at, size_t bytes) {
      std::memcpy(agreed + at, &own[at], bytes);
      std::memcpy(TwinOf(&own[at]), agreed + at, bytes);
    });
  }
}

void Mirror::Carry(std::span<char> part, bool to_device, bool exclusive) {
  for (const Stretch& stretch : stretches_) {
    const std::span<char> own = Overlap(stretch.host, part);
    if (own.empty()) continue;
    char* const agreed = stretch.agreed + (own.data() - stretch.host.data());
    const char* from = to_device ? own.data() : TwinOf(own.data());
    char* to = to_device ? TwinOf(own.data()) : own.data();
    InPieces(own.size(), [&](size_t at, size_t bytes) {
      if (std::memcmp(from + at, agreed + at, bytes) != 0)
        CarryChanges(from + at, agreed + at, to + at, bytes, exclusive);
    });
  }
}

}  // namespace clutch::client
