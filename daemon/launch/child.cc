#include "daemon/launch/child.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "proto/base/files.h"

namespace clutch::daemon {

std::vector<char*> PointersTo(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

std::string LastWords(const Fd& errors, off_t max_bytes) {
  // Its writes have moved the shared offset.
  const off_t written = lseek(errors.get(), 0, SEEK_CUR);
  std::string words(std::clamp<off_t>(written, 0, max_bytes), '\0');
  if (!ReadAt(errors.get(), words, written - words.size()).ok()) return "";
  std::ranges::replace(words, '\n', ' ');
  absl::StripAsciiWhitespace(&words);
  return words;
}

}  // namespace clutch::daemon
