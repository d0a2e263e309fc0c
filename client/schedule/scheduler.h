// Runs a session's graph, and passes the worker's reports to its lanes. It knows no kind of
// command.
#pragma once

#include "client/schedule/graph.h"
#include "client/session/session.h"

namespace clutch::client {

class Lane;

class Scheduler final : Session::Listener {
 public:
  static Scheduler& Of(Session& session) { return session.Attached<Scheduler>(); }
  explicit Scheduler(Session& session) : session_(session) { session.SetListener(*this); }

  // Makes the graph's due calls, and wakes the threads that this concerns.
  void Settle();
  // Adds a node that the caller then waits for. Meanwhile it runs the tasks of `group`.
  void AddAndWait(std::shared_ptr<Node> node, absl::FunctionRef<bool()> done,
                  const void* group) MAY_UNLOCK;
  // If there is no room for the payload, wakes the node when there may be.
  bool HasRoomOrWake(size_t payload_bytes, const std::shared_ptr<Node>& node);
  // While there are any, replies are read even if the application is not waiting.
  void AddWatchers(int change) { watchers_ += change; }

  Graph graph;
  absl::flat_hash_map<uint64_t, Lane*> lanes;
  uint64_t bytes_written_in_place = 0;
  uint64_t bytes_read_in_place = 0;

 private:
  bool OnProgress(const wire::Progress& progress, std::span<const char> payload) override;
  void OnRoom() override;
  void OnLost() override;
  void OnPumped() override { graph.Run(); }
  Load load() const override;
  void Describe(wire::ClientState& state) const override;

  Session& session_;
  std::vector<std::shared_ptr<Node>> need_room_;
  int watchers_ = 0;
};

}  // namespace clutch::client
