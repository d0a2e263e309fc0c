// Messages of any size on a packet socket.
#pragma once

#include <google/protobuf/message_lite.h>

#include "proto/base/fd.h"

namespace clutch {

// `timeout` holds for each wait for room.
absl::Status SendMessage(int socket, const google::protobuf::MessageLite& message,
                         std::span<const int> fds, std::chrono::milliseconds timeout);

// A reply with only its `code` and `message`, to a peer that may have gone.
template <typename Reply>
void SendRefusal(int socket, const absl::Status& status) {
  Reply reply;
  reply.set_code(static_cast<int>(status.code()));
  reply.set_message(Message(status));
  SendMessage(socket, reply, {}, {}).IgnoreError();
}

// Returns the descriptors that came with it. `timeout` holds for each wait for a packet.
absl::StatusOr<std::vector<Fd>> ReceiveMessage(int socket, google::protobuf::MessageLite& message,
                                               size_t max_bytes, std::chrono::milliseconds timeout);

}  // namespace clutch
