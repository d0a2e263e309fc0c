// Checks what was read of a saved job, in the daemon or in a worker.
#pragma once

#include "absl/status/statusor.h"
#include "proto/transport/digest.h"

namespace clutch::worker {

inline absl::Status DamagedState() { return absl::DataLossError("its saved state is damaged"); }

// From WithDigest().
template <typename Message>
absl::StatusOr<Message> ParseSaved(std::string_view checked, uint32_t version) {
  const std::optional<std::string_view> bytes = WithoutDigest(checked);
  Message message;
  if (!bytes || !message.ParseFromArray(bytes->data(), static_cast<int>(bytes->size())))
    return DamagedState();
  if (message.version() != version)
    return absl::FailedPreconditionError("it was saved by a later version of Clutch");
  return message;
}

}  // namespace clutch::worker
