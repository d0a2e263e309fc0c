#include "client/schedule/graph.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace clutch::client {

void Graph::Inherit(Node& node, const Node& dependency) {
  for (const Position position : dependency.positions_) {
    const auto known = std::ranges::find(node.positions_, position.lane, &Position::lane);
    if (known == node.positions_.end()) {
      node.positions_.push_back(position);
    } else {
      known->serial = std::max(known->serial, position.serial);
    }
  }
}

void Graph::Depend(Node& node, Node& dependency, Edge edge) {
  if (dependency.error_ != 0 && (edge == Edge::kAwaited || !dependency.cancelled_))
    Fail(node, dependency.error_, dependency.cancelled_);
  if (dependency.finished_) return;
  if (!dependency.dependents_.empty() && dependency.dependents_.back() == &node) return;
  dependency.dependents_.push_back(&node);
  ++node.unfinished_;
  if (dependency.handed_over_) {
    Inherit(node, dependency);
  } else {
    ++node.not_handed_over_;
  }
}

void Graph::Add(std::shared_ptr<Node> node) {
  Node& added = *node;
  added.entry_ = nodes_.insert(nodes_.end(), std::move(node));
  added.added_ = true;
  ++unsent_;
  if (added.startable() || added.error_ != 0) Wake(added);
}

void Graph::Fail(Node& node, int error, bool cancelled) {
  for (std::vector<Node*> reached = {&node}; !reached.empty();) {
    Node& next = *reached.back();
    reached.pop_back();
    if (next.finished_ || (next.error_ != 0 && (cancelled || !next.cancelled_))) continue;
    next.error_ = error;
    next.cancelled_ = cancelled;
    if (next.added_) Wake(next);
    reached.insert(reached.end(), next.dependents_.begin(), next.dependents_.end());
  }
}

void Graph::Wake(Node& node) {
  if (!node.finished_ && !std::exchange(node.queued_, true)) due_.push_back(&node);
}

void Graph::HandOver(Node& node) {
  if (std::exchange(node.handed_over_, true)) return;
  --unsent_;
  for (Node* dependent : node.dependents_) {
    Inherit(*dependent, node);
    if (--dependent->not_handed_over_ == 0) Wake(*dependent);
  }
}

void Graph::MarkDone(Node& node) {
  node.done_ = true;
  if (node.unfinished_ == 0) Wake(node);
}

void Graph::Finish(Node& node) {
  node.OnFinish();
  node.finished_ = true;
  node.positions_.clear();
  for (Node* dependent : node.dependents_) {
    if (--dependent->unfinished_ == 0) Wake(*dependent);
  }
  HandOver(node);
  node.dependents_.clear();
  // Its destructor runs once the list is whole again.
  const std::shared_ptr<Node> last_use = std::move(*node.entry_);
  nodes_.erase(node.entry_);
}

bool Graph::Run() {
  const bool any = !due_.empty();
  while (!due_.empty()) {
    Node& node = *due_.front();
    due_.pop_front();
    node.queued_ = false;
    if (!node.done_) {
      node.Advance();
    } else if (node.unfinished_ == 0) {
      Finish(node);
    }
  }
  return any;
}

}  // namespace clutch::client
