// Puts shared pages in the place of the whole pages inside a range of the application's memory.
// The partial pages at its ends hold the application's other data, and are never shared.
#pragma once

#include <memory>

#include "client/memory/copy_on_fork.h"
#include "client/memory/shared_pages.h"

namespace clutch::client {

enum class HostPages {
  // Large, private, anonymous and writable, and no stack.
  kAdoptable,
  // Large and read-only, and no memory that another process shares in order to write to it.
  kConstant,
  kOther
};

HostPages Classify(std::span<char> range);

class Adoption {
 public:
  // `pages` stand for those that hold the range, and have its bytes already. Null after a failure.
  static std::unique_ptr<Adoption> Create(std::span<char> range, const SharedPages& pages);

  // At its end the pages are private again, except those that the application has replaced.
  Adoption(std::span<char> range, const SharedPages& pages);
  ~Adoption();

  // Where the range's first byte is in the view.
  char* twin() const { return twin_; }
  std::span<char> interior() const { return interior_; }
  // Copies the bytes of `part` that lie in the two partial pages.
  void CopyEdges(std::span<char> part, bool to_application) const;

 private:
  std::span<char> range_;
  std::span<char> interior_;
  char* twin_;
  CopyOnFork copy_on_fork_;
};

}  // namespace clutch::client
