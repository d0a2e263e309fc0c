// Carries a bridge's ring bytes over a gRPC stream of the Segments in proto/jobs.proto.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <functional>

#include "proto/transport/bridge.h"

namespace clutch {

struct GrpcStream {
  // Runs until the stream ends or the far side says goodbye. An error means that one side broke the
  // protocol; otherwise another stream can take over.
  absl::Status Carry(Bridge& bridge) const;

  std::function<bool(grpc::ByteBuffer*)> read;
  std::function<bool(const grpc::ByteBuffer&)> write;
  // Must end both `read` and `write`.
  std::function<void()> cancel;
};

}  // namespace clutch
