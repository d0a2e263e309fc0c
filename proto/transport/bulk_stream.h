// Carries a bridge's ring bytes and parcels over a job's bulk connection, on one thread.
//
// The connection is a row of segments, each a BulkHeader and its body. The client opens with a
// hello that has the job's ticket, and the daemon with a hello or an end. Each side says goodbye
// when its owner has gone. The daemon's last segment is an end, with a gRPC status.
#pragma once

#include <string>

#include "proto/base/spinner.h"
#include "proto/transport/bridge.h"
#include "proto/transport/compressor.h"
#include "proto/transport/link_meter.h"
#include "proto/transport/stream_socket.h"

namespace clutch {

// In little-endian order.
struct BulkHeader {
  enum Kind : uint32_t { kHello, kRing, kParcel, kPing, kPong, kGoodbye, kEnd };

  uint32_t kind = kRing;
  // Of the body. If that is less than `size`, it is one zstd frame.
  uint32_t length = 0;
  uint32_t size = 0;
  // A parcel's place in the staging area; an end's status code.
  uint32_t offset = 0;
  // In a hello, the ring bytes and the parcels that have come. Later, the ring bytes whose room is
  // free again.
  uint64_t ring_total = 0;
  uint64_t parcels = 0;
  // How fast segments come, as they are on the link and once decompressed.
  Rate link_rate = 0;
  Rate data_rate = 0;
};

class BulkStream {
 public:
  explicit BulkStream(StreamSocket& socket) : socket_(socket) {}

  // The client's whole part. Returns the daemon's status, or Unavailable if another stream can take
  // over.
  absl::Status Attach(const std::string& ticket, Bridge& bridge);

  // The daemon's part is these three. Carry() runs until the connection breaks or a side says
  // goodbye, and its error means that one side broke the protocol.
  absl::StatusOr<std::string> AwaitTicket();
  absl::Status Carry(Bridge& bridge);
  void End(const absl::Status& status);

 private:
  using Clock = std::chrono::steady_clock;

  // Serves both directions until `done`, or until the connection is broken or silent for too long.
  absl::Status Pump(absl::FunctionRef<bool()> done, std::chrono::milliseconds silence);
  void Wait(Clock::time_point until);

  // Each returns whether it has moved any bytes.
  absl::StatusOr<bool> Receive();
  absl::StatusOr<bool> Send();
  absl::Status BeginBody();
  absl::Status EndBody();
  absl::Status TakeHello();
  void Measure();

  // Whether there is one.
  absl::StatusOr<bool> ChooseNextSegment();
  void Queue(BulkHeader header, std::span<const char> body = {});
  void QueueHello(std::string_view ticket);
  bool sending() const { return !unsent_head_.empty() || !unsent_body_.empty() || unflushed_; }
  bool may_carry() const { return opened_ && !said_goodbye_ && !bridge_->far_owner_gone; }

  StreamSocket& socket_;
  Bridge* bridge_ = nullptr;
  Compressor compressor_;
  Spinner spinner_;
  // Whether it may send more than a hello.
  bool opened_ = false;
  bool said_goodbye_ = false;
  std::optional<Bridge::Totals> far_hello_;
  std::optional<absl::Status> end_;

  // The segment that is coming in: what is missing of it, and where its bytes belong.
  BulkHeader incoming_;
  bool in_body_ = false;
  std::span<char> missing_ = {reinterpret_cast<char*>(&incoming_), sizeof incoming_};
  std::span<char> target_;
  std::string body_;
  Clock::time_point body_began_;
  Clock::time_point heard_ = Clock::now();

  // A small body is in the head too.
  std::string head_;
  std::span<const char> unsent_head_;
  std::span<const char> unsent_body_;
  Clock::time_point spoke_;
  bool unflushed_ = false;
  bool owes_header_ = false;
  bool owes_pong_ = false;

  RateMeter link_meter_;
  RateMeter data_meter_;
  uint64_t unmeasured_segments_ = 0;
  int pings_ = 0;
  bool awaits_pong_ = false;
  Clock::time_point pinged_;
  std::optional<std::chrono::microseconds> round_trip_;
  Rate far_link_rate_ = 0;
  Rate far_data_rate_ = 0;
};

}  // namespace clutch
