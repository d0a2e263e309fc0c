// What a network carries of a job: its rings' bytes, and its staging area's parcels. clutch-link
// and the daemon each have one, so neither the ICD nor the worker knows any carrier. A stream moves
// the bytes between the two (bulk_stream.h, grpc_stream.h).
//
// Bytes stay in the outgoing ring until the far ring's owner has consumed them. That bounds memory,
// and lets a new stream continue exactly where a broken one stopped. Both rings are of one size, so
// what arrives always has room: a stream keeps being read while the owner is stopped.
#pragma once

#include <poll.h>

#include <array>
#include <optional>

#include "proto/base/mutex.h"
#include "proto/transport/ring.h"
#include "proto/transport/staging_area.h"

namespace clutch {

// One thread may receive while another sends.
class Bridge {
 public:
  static constexpr size_t kMaxSegmentBytes = size_t{512} << 10;

  struct Totals {
    uint64_t bytes = 0;
    uint64_t parcels = 0;
    bool operator==(const Totals&) const = default;
  };
  struct Outgoing {
    std::span<const char> data;
    // Of a parcel, in the staging area.
    std::optional<uint32_t> offset;
  };

  // All that it needs to go on where another bridge stopped is in the rings and the area, except
  // how many parcels that one had received.
  static absl::StatusOr<std::unique_ptr<Bridge>> Create(ChannelHandle handle,
                                                        std::optional<StagingArea> area = {},
                                                        uint64_t parcels_received = 0);

  // Each stream opens by telling the far side the first, and passing on what that says.
  Totals received() const { return {received_, parcels_received_}; }
  absl::Status Resume(Totals far_received);
  Totals sent() const { return {sent_, parcels_sent_}; }

  // Where arriving bytes go. Once they are all there, Commit() follows.
  absl::StatusOr<std::span<char>> RoomFor(size_t bytes, std::optional<uint32_t> offset = {});
  void Commit(size_t bytes, bool is_parcel = false);
  // The far owner has consumed this total.
  absl::Status Acknowledge(uint64_t total);

  // Empty if there is nothing to send. The bytes stay mapped for as long as pages() is kept.
  absl::StatusOr<Outgoing> TakeOutgoing();
  std::shared_ptr<const Mapping> pages() const { return from_owner_.pages(); }
  // The total to acknowledge, and whether that is worth a segment of its own, now or once the owner
  // has caught up.
  uint64_t Announce() { return announced_ = Consumed(); }
  bool has_news() const { return IsNews(Consumed()); }
  bool expects_news() const { return IsNews(received_); }
  bool has_work() const { return from_owner_.written() != sent_ || has_news(); }
  // Until there may be work, `other` has an event, or the owner goes.
  void Sleep(pollfd& other, std::chrono::milliseconds timeout);

  const std::optional<StagingArea>& area() const { return area_; }
  std::array<int, 2> sockets() const { return {to_owner_.socket(), from_owner_.socket()}; }
  // Tells the rings' owner that nothing more will come.
  void Close() const;
  bool owner_gone() const { return owner_gone_; }

  std::atomic<bool> far_owner_gone = false;
  // How many streams got as far as the opening exchange.
  std::atomic<uint64_t> streams_opened = 0;

 private:
  Bridge(RingWriter to_owner, RingReader from_owner, std::optional<StagingArea> area)
      : area_(std::move(area)),
        to_owner_(std::move(to_owner)),
        from_owner_(std::move(from_owner)) {}

  bool IsNews(uint64_t total) const { return total - announced_ >= to_owner_.capacity() / 4; }
  uint64_t Consumed() const;

  const std::optional<StagingArea> area_;
  RingWriter to_owner_;
  std::atomic<uint64_t> received_ = 0;
  std::atomic<uint64_t> announced_ = 0;
  uint64_t parcels_received_ = 0;

  Mutex mutex_;
  // Peek() and Consume() need the lock, as does a change of `sent_`.
  RingReader from_owner_;
  std::atomic<uint64_t> sent_ = 0;
  uint64_t parcels_sent_ = 0;
  std::atomic<bool> owner_gone_ = false;
};

}  // namespace clutch
