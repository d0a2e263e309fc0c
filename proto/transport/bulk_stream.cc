#include "proto/transport/bulk_stream.h"

#include <bit>

#include "proto/base/status_macros.h"

namespace clutch {
namespace {

using namespace std::chrono_literals;

static_assert(std::endian::native == std::endian::little && sizeof(BulkHeader) == 40);

constexpr std::chrono::milliseconds kPingPeriod{kKeepaliveMs / 2};
constexpr std::chrono::milliseconds kClientsPatience{2 * kKeepaliveMs};
constexpr std::chrono::milliseconds kDaemonsPatience{3 * kKeepaliveMs};
// The first round trips include the job's opening.
constexpr int kFirstPings = 3;
// Of a ticket or a status.
constexpr size_t kMaxTextBytes = 8192;
constexpr size_t kMaxJoinedBytes = 8192;
constexpr size_t kMinCompressedBytes = size_t{16} << 10;
// A shorter body may come in one burst on any link.
constexpr size_t kMinMeasuredBytes = size_t{32} << 10;
constexpr uint64_t kSegmentsPerProbe = 10;

bool HasData(const BulkHeader& header) {
  return header.kind == BulkHeader::kRing || header.kind == BulkHeader::kParcel;
}

}  // namespace

absl::Status BulkStream::Attach(const std::string& ticket, Bridge& bridge) {
  bridge_ = &bridge;
  QueueHello(ticket);
  // With nothing to resume, the daemon's hello can say nothing new.
  opened_ = bridge.sent() == Bridge::Totals();
  RETURN_IF_ERROR(Pump([&] { return end_.has_value(); }, kClientsPatience));
  return end_.value_or(
      absl::UnavailableError(socket_.broken() ? "the connection broke" : "the daemon is silent"));
}

absl::StatusOr<std::string> BulkStream::AwaitTicket() {
  RETURN_IF_ERROR(Pump([&] { return far_hello_.has_value(); }, kOpeningTimeout));
  if (!far_hello_) return absl::UnavailableError("no ticket came");
  return body_;
}

absl::Status BulkStream::Carry(Bridge& bridge) {
  bridge_ = &bridge;
  heard_ = Clock::now();
  RETURN_IF_ERROR(TakeHello());
  QueueHello({});
  return Pump([&] { return bridge.far_owner_gone || (said_goodbye_ && !sending()); },
              kDaemonsPatience);
}

void BulkStream::End(const absl::Status& status) {
  // From here on, what comes is not looked at: another stream may have the bridge. But closing with
  // unread bytes would reset the connection, and could lose the status.
  bridge_ = nullptr;
  const std::string message = Message(status).substr(0, kMaxTextBytes);
  bool queued = false;
  for (const auto deadline = Clock::now() + 1s; !socket_.broken() && Clock::now() < deadline;) {
    if (!sending() && !std::exchange(queued, true))
      Queue({.kind = BulkHeader::kEnd, .offset = static_cast<uint32_t>(status.code())}, message);
    char ignored[kMaxTextBytes];
    const bool sent = Send().value_or(false);
    if (socket_.Read(ignored) == 0 && !sent && (queued || sending())) Wait(deadline);
  }
}

absl::Status BulkStream::Pump(absl::FunctionRef<bool()> done, std::chrono::milliseconds silence) {
  while (!done()) {
    ASSIGN_OR_RETURN(const bool sent, Send());
    if (done()) break;
    ASSIGN_OR_RETURN(const bool received, Receive());
    const Clock::time_point now = Clock::now();
    if (received) heard_ = now;
    if (now >= heard_ + silence) break;
    if (sent || received) continue;
    if (socket_.broken()) break;
    Wait(std::min(heard_ + silence, now + kPingPeriod / 2));
  }
  return absl::OkStatus();
}

void BulkStream::Wait(Clock::time_point until) {
  if (socket_.broken()) return;
  pollfd own = {socket_.fd(), static_cast<int16_t>(sending() ? POLLIN | POLLOUT : POLLIN)};
  const auto timeout =
      std::max(0ms, std::chrono::ceil<std::chrono::milliseconds>(until - Clock::now()));
  if (sending() || bridge_ == nullptr || !may_carry()) {
    poll(&own, 1, static_cast<int>(timeout.count()));
  } else if (!spinner_.Spin([&] { return bridge_->has_work() || poll(&own, 1, 0) != 0; })) {
    bridge_->Sleep(own, timeout);
  }
}

absl::StatusOr<bool> BulkStream::Receive() {
  bool any = false;
  while (true) {
    while (!missing_.empty()) {
      const size_t bytes = socket_.Read(missing_);
      if (bytes == 0) return any;
      missing_ = missing_.subspan(bytes);
      any = true;
    }
    if (std::exchange(in_body_, !in_body_)) break;
    RETURN_IF_ERROR(BeginBody());
  }
  missing_ = {reinterpret_cast<char*>(&incoming_), sizeof incoming_};
  RETURN_IF_ERROR(EndBody());
  return true;
}

absl::Status BulkStream::BeginBody() {
  const BulkHeader& header = incoming_;
  const bool opens = header.kind == BulkHeader::kHello;
  // Only the client has its bridge before the hello, and only it takes an end.
  const bool in_turn = far_hello_ ? !opens : opens || (header.kind == BulkHeader::kEnd && bridge_);
  if (!in_turn || header.kind > BulkHeader::kEnd || header.length > header.size ||
      (!HasData(header) && (header.length != header.size || header.size > kMaxTextBytes)))
    return absl::DataLossError("a stream segment is malformed");
  if (HasData(header)) {
    RETURN_IF_ERROR(bridge_->Acknowledge(header.ring_total));
    ASSIGN_OR_RETURN(target_, bridge_->RoomFor(header.size, header.kind == BulkHeader::kParcel
                                                                ? std::optional(header.offset)
                                                                : std::nullopt));
    if (header.size >= kMinMeasuredBytes) body_began_ = Clock::now();
    missing_ = target_;
    if (header.length == header.size) return absl::OkStatus();
  }
  body_.resize(header.length);
  missing_ = body_;
  return absl::OkStatus();
}

absl::Status BulkStream::EndBody() {
  const BulkHeader& header = incoming_;
  far_link_rate_ = header.link_rate;
  far_data_rate_ = header.data_rate;
  switch (header.kind) {
    case BulkHeader::kHello:
      far_hello_ = {header.ring_total, header.parcels};
      return bridge_ != nullptr ? TakeHello() : absl::OkStatus();
    case BulkHeader::kPing:
      owes_pong_ = true;
      break;
    case BulkHeader::kPong:
      if (std::exchange(awaits_pong_, false)) {
        const auto time = std::chrono::ceil<std::chrono::microseconds>(Clock::now() - pinged_);
        round_trip_ = std::min(round_trip_.value_or(time), time);
      }
      break;
    case BulkHeader::kGoodbye:
      bridge_->far_owner_gone = true;
      break;
    case BulkHeader::kEnd:
      end_.emplace(static_cast<absl::StatusCode>(header.offset), body_);
      break;
    default:
      if (header.length >= kMinMeasuredBytes)
        owes_header_ |= link_meter_.Add(header.length, Clock::now() - body_began_);
      if (header.length != header.size) RETURN_IF_ERROR(compressor_.Decompress(body_, target_));
      bridge_->Commit(header.size, header.kind == BulkHeader::kParcel);
      Measure();
  }
  return absl::OkStatus();
}

absl::Status BulkStream::TakeHello() {
  ++bridge_->streams_opened;
  if (std::exchange(opened_, true)) {
    return far_hello_ == Bridge::Totals()
               ? absl::OkStatus()
               : absl::DataLossError("the stream resumes at bytes that are not there");
  }
  // The last stream may have lost an acknowledgement.
  owes_header_ = true;
  return bridge_->Resume(*far_hello_);
}

void BulkStream::Measure() {
  if (incoming_.size >= kMinMeasuredBytes)
    owes_header_ |= data_meter_.Add(incoming_.size, Clock::now() - body_began_);
  if (round_trip_ && bridge_->area())
    bridge_->area()->SetWindow(
        WindowFor(std::max(data_meter_.rate(), far_data_rate_), *round_trip_));
}

absl::StatusOr<bool> BulkStream::Send() {
  bool any = false;
  if (unsent_head_.empty() && unsent_body_.empty()) {
    ASSIGN_OR_RETURN(any, ChooseNextSegment());
  }
  for (std::span<const char>* unsent : {&unsent_head_, &unsent_body_}) {
    while (!unsent->empty()) {
      const size_t bytes = socket_.Write(*unsent);
      if (bytes == 0) return any;
      *unsent = unsent->subspan(bytes);
      any = unflushed_ = true;
    }
  }
  // What follows at once can share a packet.
  if (unflushed_ && !(any && bridge_ != nullptr && may_carry() && bridge_->has_work()))
    unflushed_ = !socket_.Flush();
  return any;
}

absl::StatusOr<bool> BulkStream::ChooseNextSegment() {
  if (bridge_ == nullptr || !may_carry()) return false;
  if (std::exchange(owes_pong_, false)) {
    Queue({BulkHeader::kPong});
    return true;
  }
  if (!awaits_pong_ && (pings_ < kFirstPings || Clock::now() - pinged_ >= kPingPeriod)) {
    pings_ = std::min(pings_ + 1, kFirstPings);
    awaits_pong_ = true;
    pinged_ = Clock::now();
    Queue({BulkHeader::kPing});
    return true;
  }
  ASSIGN_OR_RETURN(const Bridge::Outgoing next, bridge_->TakeOutgoing());
  // A ping can be far behind on a slow link, and the far side must hear something meanwhile.
  const bool silent = Clock::now() - spoke_ >= kPingPeriod;
  if (std::exchange(owes_header_, false) || !next.data.empty() || bridge_->has_news() || silent) {
    Queue({.kind = next.offset ? BulkHeader::kParcel : BulkHeader::kRing,
           .offset = next.offset.value_or(0),
           .ring_total = bridge_->Announce()},
          next.data);
    return true;
  }
  if (!bridge_->owner_gone()) return false;
  Queue({BulkHeader::kGoodbye});
  return said_goodbye_ = true;
}

void BulkStream::Queue(BulkHeader header, std::span<const char> body) {
  header.size = body.size();
  // What compresses well would never show how fast the link is.
  const bool probes = far_link_rate_ == 0 && body.size() >= kMinMeasuredBytes &&
                      ++unmeasured_segments_ % kSegmentsPerProbe == 0;
  if (const std::optional<int> level = CompressionLevelFor(far_link_rate_);
      level && !probes && HasData(header) && body.size() >= kMinCompressedBytes) {
    if (const std::span compressed = compressor_.Compress(body, *level); !compressed.empty())
      body = compressed;
  }
  header.length = body.size();
  header.link_rate = link_meter_.rate();
  header.data_rate = data_meter_.rate();
  head_.assign(reinterpret_cast<const char*>(&header), sizeof header);
  if (body.size() <= kMaxJoinedBytes) head_ += std::string_view(std::exchange(body, {}));
  unsent_head_ = head_;
  unsent_body_ = body;
  spoke_ = Clock::now();
}

void BulkStream::QueueHello(std::string_view ticket) {
  const Bridge::Totals received = bridge_->received();
  Queue({.kind = BulkHeader::kHello, .ring_total = received.bytes, .parcels = received.parcels},
        ticket);
}

}  // namespace clutch
