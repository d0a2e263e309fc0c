// Text that came from users, made safe to show.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace clutch {

// Valid UTF-8 of about `max_bytes` at most, in which control and direction characters and stray
// bytes are written as \xNN. Such text cannot move a cursor or forge a log line.
std::string Printable(std::string_view text, size_t max_bytes = 256, bool keep_newlines = false);

// For the names that credentials carry.
absl::Status CheckTenantName(const std::string& name);

// Writes "program: text" and a newline to standard error, in one piece.
void PrintLine(std::string_view program, std::string_view text);

}  // namespace clutch
