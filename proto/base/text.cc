#include "proto/base/text.h"

#include <google/protobuf/stubs/common.h>
#include <unistd.h>

#include <bit>

#include "absl/strings/str_format.h"

namespace clutch {
namespace {

bool IsControl(std::string_view character) {
  const auto within = [&](std::string_view first, std::string_view last) {
    return character >= first && character <= last;
  };
  return character < " " || within("\x7f", "\xc2\x9f") ||
         within("\xe2\x80\xa8", "\xe2\x80\xae") ||  // NOLINT(misc-misleading-bidirectional)
         within("\xe2\x81\xa6", "\xe2\x81\xa9");    // NOLINT(misc-misleading-bidirectional)
}

}  // namespace

std::string Printable(std::string_view text, size_t max_bytes, bool keep_newlines) {
  std::string safe;
  while (!text.empty() && safe.size() < max_bytes) {
    const auto first = static_cast<unsigned char>(text.front());
    const std::string_view character = text.substr(0, std::max(1, std::countl_one(first)));
    const bool valid = google::protobuf::internal::IsStructurallyValidUTF8(
        character.data(), static_cast<int>(character.size()));
    if (valid && (!IsControl(character) || (keep_newlines && first == '\n'))) {
      safe += character;
      text.remove_prefix(character.size());
    } else {
      absl::StrAppendFormat(&safe, "\\x%02x", first);
      text.remove_prefix(1);
    }
  }
  if (!text.empty()) safe += "...";
  return safe;
}

absl::Status CheckTenantName(const std::string& name) {
  constexpr size_t kMaxNameBytes = 64;
  if (!name.empty() && name.size() <= kMaxNameBytes && Printable(name) == name)
    return absl::OkStatus();
  return absl::InvalidArgumentError("a name must be 1 to 64 bytes of printable text");
}

void PrintLine(std::string_view program, std::string_view text) {
  const std::string line = std::string(program) + ": " + Printable(text, 2048) + "\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace clutch
