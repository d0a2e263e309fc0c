#pragma once

#include <memory>
#include <vector>

namespace clutch::client {

// Lets a room keep state of its own for an object of a room below it.
template <typename Owner>
class Attachments {
 public:
  // Made from the owner at its first use.
  template <typename State>
  State& Attached() {
    static constexpr char kKey = 0;
    for (const auto& [key, state] : states_) {
      if (key == &kKey) return *static_cast<State*>(state.get());
    }
    auto state = std::make_shared<State>(static_cast<Owner&>(*this));
    states_.emplace_back(&kKey, state);
    return *state;
  }

 protected:
  // The latest first, since it may use earlier ones.
  void DetachAll() {
    while (!states_.empty()) states_.pop_back();
  }

 private:
  std::vector<std::pair<const void*, std::shared_ptr<void>>> states_;
};

}  // namespace clutch::client
