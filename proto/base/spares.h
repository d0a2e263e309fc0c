// Things that a job has released and is likely to want again, since programs make the same objects
// for each frame or step. Each is kept for a second at most.
#pragma once

#include <chrono>
#include <cstdint>
#include <list>
#include <map>
#include <optional>

namespace clutch {

// Only things of one `Kind` can stand in for each other.
template <typename Kind, typename Thing>
class Spares {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::seconds kLifetime{1};

  explicit Spares(size_t max_count) : max_count_(max_count) {}

  // Drops the oldest ones, until all fit `max_bytes`.
  void Put(Kind kind, uint64_t bytes, Thing thing, uint64_t max_bytes) {
    if (bytes > max_bytes) return;
    while (bytes_ + bytes > max_bytes || by_age_.size() >= max_count_) Erase(by_age_.begin());
    const auto entry = by_age_.insert(
        by_age_.end(), {{std::move(kind), bytes, --order_}, Clock::now(), std::move(thing)});
    by_key_.emplace(entry->key, entry);
    bytes_ += bytes;
  }

  // The smallest of those with `bytes` to `max_bytes`, and of those the latest: caches may still
  // hold it.
  std::optional<Thing> Take(const Kind& kind, uint64_t bytes, uint64_t max_bytes) {
    const auto found = by_key_.lower_bound({kind, bytes, 0});
    if (found == by_key_.end() || found->first.kind != kind || found->first.bytes > max_bytes)
      return std::nullopt;
    Thing thing = std::move(found->second->thing);
    Erase(found->second);
    return thing;
  }

  void DropExpired(Clock::time_point now = Clock::now()) {
    while (!empty() && now - by_age_.front().since >= kLifetime) Erase(by_age_.begin());
  }
  template <typename Matches>
  void DropIf(Matches matches) {
    for (auto entry = by_age_.begin(); entry != by_age_.end();)
      entry = matches(entry->key.kind) ? Erase(entry) : std::next(entry);
  }
  void DropAll() { DropExpired(Clock::time_point::max()); }

  bool empty() const { return by_age_.empty(); }
  uint64_t bytes() const { return bytes_; }

 private:
  struct Key {
    Kind kind;
    uint64_t bytes;
    uint64_t order;
    auto operator<=>(const Key&) const = default;
  };
  struct Entry {
    Key key;
    Clock::time_point since;
    Thing thing;
  };
  using Position = std::list<Entry>::iterator;

  Position Erase(Position entry) {
    bytes_ -= entry->key.bytes;
    by_key_.erase(entry->key);
    return by_age_.erase(entry);
  }

  const size_t max_count_;
  std::list<Entry> by_age_;
  std::map<Key, Position> by_key_;
  uint64_t bytes_ = 0;
  uint64_t order_ = UINT64_MAX;
};

}  // namespace clutch
