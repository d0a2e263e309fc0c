#include "proto/transport/bridge.h"

#include "proto/base/status_macros.h"

namespace clutch {

absl::StatusOr<std::unique_ptr<Bridge>> Bridge::Create(ChannelHandle handle,
                                                       std::optional<StagingArea> area,
                                                       uint64_t parcels_received) {
  ASSIGN_OR_RETURN(RingWriter out, RingWriter::Open(std::move(handle.out)));
  ASSIGN_OR_RETURN(RingReader in, RingReader::Open(std::move(handle.in)));
  std::unique_ptr<Bridge> bridge(new Bridge(std::move(out), std::move(in), std::move(area)));
  bridge->received_ = bridge->to_owner_.total();
  bridge->parcels_received_ = parcels_received;
  // The other may have sent all that is there. Resume() learns how much of it arrived.
  bridge->sent_ = bridge->from_owner_.written();
  bridge->parcels_sent_ = bridge->area_ ? bridge->area_->posted() : 0;
  return bridge;
}

absl::Status Bridge::Resume(Totals far_received) {
  const MutexLock lock(mutex_);
  if (far_received.bytes < from_owner_.total() || far_received.bytes > sent_ ||
      far_received.parcels > parcels_sent_)
    return absl::DataLossError("the stream resumes at bytes that are not there");
  sent_ = far_received.bytes;
  parcels_sent_ = far_received.parcels;
  return absl::OkStatus();
}

absl::StatusOr<std::span<char>> Bridge::RoomFor(size_t bytes, std::optional<uint32_t> offset) {
  if (bytes > kMaxSegmentBytes)
    return absl::DataLossError("a stream segment is larger than 512 KiB");
  if (offset) {
    return area_ ? area_->Range(*offset, bytes)
                 : absl::DataLossError("the stream brings a parcel to a job with no staging area");
  }
  char* room = to_owner_.Reserve(bytes);
  if (room == nullptr) return absl::DataLossError("the stream sends more than was acknowledged");
  return std::span(room, bytes);
}

void Bridge::Commit(size_t bytes, bool is_parcel) {
  if (is_parcel) return void(++parcels_received_);
  received_ += bytes;
  if (bytes != 0) to_owner_.Commit(bytes);
}

absl::Status Bridge::Acknowledge(uint64_t total) {
  const MutexLock lock(mutex_);
  if (total < from_owner_.total() || total > sent_)
    return absl::DataLossError("the stream acknowledges bytes that were not sent");
  if (total != from_owner_.total()) from_owner_.Consume(total - from_owner_.total());
  return absl::OkStatus();
}

absl::StatusOr<Bridge::Outgoing> Bridge::TakeOutgoing() {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const std::span<const char> unread, from_owner_.Peek());
  const size_t in_flight = sent_ - from_owner_.total();
  if (in_flight > unread.size()) return absl::DataLossError("a ring's index went backwards");
  size_t bytes = std::min(unread.size() - in_flight, kMaxSegmentBytes);
  // After the look at the ring, so that no parcel of those bytes is missed.
  if (area_ && area_->posted() != parcels_sent_) {
    const Parcel parcel = area_->ParcelAt(parcels_sent_);
    if (parcel.position <= sent_) {
      if (parcel.size > kMaxSegmentBytes) return absl::DataLossError("a parcel is too large");
      ASSIGN_OR_RETURN(const std::span<char> data, area_->Range(parcel.offset, parcel.size));
      ++parcels_sent_;
      return Outgoing{data, parcel.offset};
    }
    bytes = std::min(bytes, parcel.position - sent_);
  }
  sent_ += bytes;
  return Outgoing{unread.subspan(in_flight, bytes)};
}

uint64_t Bridge::Consumed() const {
  // The owner is not trusted.
  return std::min<uint64_t>(std::max<uint64_t>(to_owner_.consumed(), announced_), received_);
}

void Bridge::Sleep(pollfd& other, std::chrono::milliseconds timeout) {
  pollfd watched[] = {{from_owner_.socket(), POLLIN}, {to_owner_.socket(), POLLIN}, other};
  const auto& [data, room, third] = watched;
  from_owner_.AnnounceSleep();
  if (expects_news()) to_owner_.AnnounceSleep();
  if (!has_work()) poll(watched, std::size(watched), static_cast<int>(timeout.count()));
  from_owner_.CancelSleep();
  to_owner_.CancelSleep();
  other = third;
  if ((data.revents != 0 && !from_owner_.Drain().ok()) ||
      (room.revents != 0 && !to_owner_.Drain().ok()))
    owner_gone_ = true;
}

void Bridge::Close() const {
  to_owner_.Shutdown();
  from_owner_.Shutdown();
}

}  // namespace clutch
