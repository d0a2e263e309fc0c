#pragma once

#include <future>

#include "proto/dial/tls.h"

namespace clutch::link {

// Makes a job's bulk connections. It starts on the first at once, while the job is being opened.
class BulkDialer {
 public:
  using Dialled = absl::StatusOr<std::unique_ptr<TlsSocket>>;

  BulkDialer(std::string address, Credential credential);

  // `timeout` holds for each wait.
  Dialled Dial(std::chrono::milliseconds timeout);

 private:
  const std::string address_;
  const Credential credential_;
  std::future<Dialled> first_;
};

}  // namespace clutch::link
