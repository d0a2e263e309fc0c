#pragma once

#include <future>

#include "proto/dial/tls.h"

namespace clutch::link {

// Makes a job's bulk connections. It starts on the first at once, while the job is being opened.
class BulkDialer {
 public:
  using Dialled = absl::StatusOr<std::unique_ptr<TlsSocket>>;
  // Made by the first that needs them, since that takes as long as a handshake.
  using Settings = std::shared_future<absl::StatusOr<TlsSettings>>;

  BulkDialer(std::string address, Credential credential);

  // `timeout` holds for each wait.
  Dialled Dial(std::chrono::milliseconds timeout);

 private:
  const std::string address_;
  // In the daemon's certificate.
  const std::string name_;
  const Settings settings_;
  std::future<Dialled> first_;
};

}  // namespace clutch::link
