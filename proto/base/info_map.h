// What OpenCL drivers say of their objects.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace clutch {

// The elements of a result that is an array.
template <typename Value>
std::vector<Value> ValuesIn(const std::string& bytes) {
  std::vector<Value> values(bytes.size() / sizeof(Value[1]));
  bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(Value[1]));
  return values;
}

// Results of clGet*Info, by parameter name.
class InfoMap : public std::map<uint32_t, std::string> {
 public:
  InfoMap() = default;
  template <typename Map>
  explicit InfoMap(const Map& values) : map(values.begin(), values.end()) {}

  // Nothing unless it has the value's size.
  template <typename Value>
  std::optional<Value> Find(uint32_t name) const {
    if (!contains(name) || at(name).size() != sizeof(Value)) return std::nullopt;
    return Get<Value>(name);
  }
  // Zero if there is none.
  template <typename Value>
  Value Get(uint32_t name) const {
    Value value = {};
    if (const auto found = find(name); found != end()) {
      std::memcpy(&value, found->second.data(), std::min(sizeof value, found->second.size()));
    }
    return value;
  }
  std::string Text(uint32_t name) const { return contains(name) ? at(name).c_str() : ""; }

  template <typename Value>
  void Set(uint32_t name, Value value) {
    (*this)[name].assign(reinterpret_cast<const char*>(&value), sizeof value);
  }
  // Each changes only what the driver answers at all.
  template <typename Value>
  void Replace(uint32_t name, Value value) {
    if (contains(name)) Set(name, value);
  }
  void ReplaceText(uint32_t name, const std::string& text) {
    if (contains(name)) at(name) = text + '\0';
  }
};

// 120 for "OpenCL 1.2 ..." and "OpenCL C 1.2 ...", forms that the specification fixes.
inline int ParseOpenClVersion(const std::string& text) {
  const size_t dot = text.find('.');
  return dot == 0 || dot == std::string::npos
             ? 100
             : (text[dot - 1] - '0') * 100 + (text[dot + 1] - '0') * 10;
}

}  // namespace clutch
