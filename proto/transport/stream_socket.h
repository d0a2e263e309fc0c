#pragma once

#include <span>

namespace clutch {

// A stream of bytes on a socket. No call blocks.
class StreamSocket {
 public:
  StreamSocket() = default;
  StreamSocket(StreamSocket&&) = default;
  virtual ~StreamSocket() = default;

  // Each gives how many bytes it has moved.
  virtual size_t Read(std::span<char> into) = 0;
  // What it does not take must be offered again.
  virtual size_t Write(std::span<const char> bytes) = 0;
  // Whether all that was written has left.
  virtual bool Flush() = 0;

  // To poll, once one of those has fallen short.
  virtual int fd() const = 0;
  // It has ended, or failed.
  virtual bool broken() const = 0;
};

}  // namespace clutch
