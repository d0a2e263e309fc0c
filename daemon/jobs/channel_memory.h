// The contents of a channel's rings and staging area, by the worker's end of it.
#pragma once

#include "daemon/config/handover.pb.h"
#include "proto/transport/ring.h"

namespace clutch::daemon {

absl::Status SaveMemory(const ChannelHandle& end, wire::SavedChannel& saved, const Fd& to);
// Into a new channel. Nothing of `saved` is trusted.
absl::Status LoadMemory(const wire::SavedChannel& saved, const Fd& from, const ChannelHandle& end);

}  // namespace clutch::daemon
