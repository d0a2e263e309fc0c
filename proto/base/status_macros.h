#pragma once

#include <cerrno>
#include <cstring>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status status_ = (expression); !status_.ok()) return status_; \
  } while (false)

#define CLUTCH_JOIN_(a, b) a##b
#define CLUTCH_JOIN(a, b) CLUTCH_JOIN_(a, b)
#define ASSIGN_OR_RETURN(target, expression)                                                \
  auto CLUTCH_JOIN(result_, __LINE__) = (expression);                                       \
  if (!CLUTCH_JOIN(result_, __LINE__).ok()) return CLUTCH_JOIN(result_, __LINE__).status(); \
  target = *std::move(CLUTCH_JOIN(result_, __LINE__))  // NOLINT(bugprone-macro-parentheses)

namespace clutch {

// "what: the system's reason", from errno.
template <typename... Parts>
absl::Status SystemError(const Parts&... what) {
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat(what...));
}

inline std::string Message(const absl::Status& status) { return std::string(status.message()); }

}  // namespace clutch
