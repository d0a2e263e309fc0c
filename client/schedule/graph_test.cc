#include "client/schedule/graph.h"

#include <gtest/gtest.h>

#include <random>

namespace clutch::client {
namespace {

// Checks the graph's promises as they come due. A device node is handed over when it starts, and a
// host node only when it ends.
struct Probe : Node {
  Probe(Graph& graph, std::vector<Probe*>& running, bool on_device)
      : graph(graph), running(running), on_device(on_device) {}

  void Advance() override {
    if (started) return;
    if (error() != 0) return graph.MarkDone(*this);
    if (!startable() || (!on_device && unfinished_dependencies() != 0)) return;
    for (const auto& dependency : dependencies)
      EXPECT_TRUE(on_device ? dependency->handed_over() : dependency->finished());
    started = true;
    running.push_back(this);
    if (on_device) graph.HandOver(*this);
  }

  void OnFinish() override {
    for (const auto& dependency : dependencies) {
      EXPECT_TRUE(dependency->finished());
      EXPECT_TRUE(dependency->error() == 0 || error() != 0);
    }
    dependencies.clear();
    ++finishes;
  }

  Graph& graph;
  std::vector<Probe*>& running;
  const bool on_device;
  std::vector<std::shared_ptr<Probe>> dependencies;
  bool started = false;
  int finishes = 0;
};

TEST(Graph, KeepsItsOrderWhileNodesAreAddedAndEndAtRandom) {
  Graph graph;
  std::vector<std::shared_ptr<Probe>> all;
  std::vector<Probe*> running;
  std::mt19937 random(1);
  while (all.size() < 9000 || !running.empty()) {
    if (all.size() < 9000 && random() % 2 == 0) {
      auto node = std::make_shared<Probe>(graph, running, random() % 3 != 0);
      for (size_t edges = all.empty() ? 0 : random() % 4; edges != 0; --edges) {
        const size_t back = random() % std::min<size_t>(all.size(), 20);
        graph.Depend(*node, *node->dependencies.emplace_back(all[all.size() - 1 - back]),
                     Edge::kAwaited);
      }
      graph.Add(all.emplace_back(node));
    } else if (!running.empty()) {
      std::swap(running[random() % running.size()], running.back());
      if (random() % 500 == 0) graph.Fail(*running.back(), -1);
      graph.MarkDone(*running.back());
      running.pop_back();
    }
    graph.Run();
  }
  EXPECT_TRUE(graph.unfinished().empty());
  EXPECT_EQ(graph.unsent(), 0U);
  for (const auto& node : all) ASSERT_EQ(node->finishes, 1);
}

}  // namespace
}  // namespace clutch::client
