// The order between a job's commands. It knows nothing of OpenCL or the wire, and has no lock of
// its own.
//
// A node is *handed over* once the worker has all of it: from then on the driver keeps the order,
// and nodes that depend on it can be sent behind it without waiting. It is *finished* once its own
// work is done and all that it depends on has finished, so a program that sees an event complete
// also sees every earlier read's bytes. A failure passes at once to all that depends on it.
#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <memory>

#include "absl/container/inlined_vector.h"

namespace clutch::client {

// A command's place in one of the worker's queues.
struct Position {
  uint64_t lane;
  uint64_t serial;
};

enum class Edge {
  // The program named the dependency.
  kAwaited,
  // A queue implies it. A dependency that is cancelled already only keeps the order.
  kImplied
};

class Node {
 public:
  Node() = default;
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  virtual ~Node() = default;

  // Whether all that it depends on is handed over or finished.
  bool startable() const { return not_handed_over_ == 0; }
  int unfinished_dependencies() const { return unfinished_; }
  bool handed_over() const { return handed_over_; }
  bool finished() const { return finished_; }
  // Negative after a failure, its own or inherited.
  int error() const { return error_; }
  // It failed only because the program failed a user event.
  bool cancelled() const { return cancelled_; }

 protected:
  // Called when the node becomes startable, when its last dependency finishes, when one fails, and
  // after Graph::Wake().
  virtual void Advance() = 0;
  // Called once, before finished() is true.
  virtual void OnFinish() = 0;

  // What the worker must put it behind; after HandOver(), what its dependents go behind.
  absl::InlinedVector<Position, 2> positions_;

 private:
  friend class Graph;

  absl::InlinedVector<Node*, 2> dependents_;
  std::list<std::shared_ptr<Node>>::iterator entry_;
  int not_handed_over_ = 0;
  int unfinished_ = 0;
  int error_ = 0;
  bool cancelled_ = false;
  bool added_ = false;
  bool queued_ = false;
  bool handed_over_ = false;
  bool done_ = false;
  bool finished_ = false;
};

class Graph {
 public:
  // Comes before Add(node). Naming a dependency twice is harmless.
  void Depend(Node& node, Node& dependency, Edge edge);
  // The graph keeps the node alive until it has finished.
  void Add(std::shared_ptr<Node> node);

  // The first failure stands, except that any other replaces a cancellation.
  void Fail(Node& node, int error, bool cancelled = false);
  void HandOver(Node& node);
  void MarkDone(Node& node);
  void Wake(Node& node);
  // Makes the calls that are due, without recursion. Returns whether there were any.
  bool Run();

  const std::list<std::shared_ptr<Node>>& unfinished() const { return nodes_; }
  // How many unfinished nodes are not handed over.
  size_t unsent() const { return unsent_; }
  static const absl::InlinedVector<Node*, 2>& DependentsOf(const Node& node) {
    return node.dependents_;
  }

 private:
  static void Inherit(Node& node, const Node& dependency);
  void Finish(Node& node);

  std::list<std::shared_ptr<Node>> nodes_;
  std::deque<Node*> due_;
  size_t unsent_ = 0;
};

}  // namespace clutch::client
