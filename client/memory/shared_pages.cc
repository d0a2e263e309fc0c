#include "client/memory/shared_pages.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "client/process/refusal.h"
#include "proto/base/text.h"

namespace clutch::client {

SharedPages SharedPages::Create(Session& session, size_t size) {
  absl::StatusOr<Mapping> addresses = Mapping::Reserve(size);
  Require(addresses.ok(), CL_OUT_OF_HOST_MEMORY);
  SharedPages pages;
  pages.key_ = session.NewNumber();
  pages.view_ = *std::move(addresses);
  const absl::Status made = CreateSharedFiles(
      "clutch-buffer", size, [&](Fd file, size_t offset, size_t bytes) MAY_UNLOCK {
        struct stat status = {};
        if (fstat(file.get(), &status) != 0) return SystemError("fstat");
        RETURN_IF_ERROR(MapOver(pages.view_.data() + offset, bytes, {&file, 1}));
        pages.inodes_.push_back(status.st_ino);
        pages.file_bytes_ = std::max(pages.file_bytes_, bytes);
        session.SendDescriptor(pages.key_, file.get());
        return absl::OkStatus();
      });
  if (made.ok()) return pages;
  const Unlocked unlocked;
  PrintLine("clutch", Message(made));
  Refuse(CL_OUT_OF_HOST_MEMORY);
}

absl::Status SharedPages::MapAlsoAt(std::span<char> pages, size_t offset) const {
  // For a moment, a step counts twice against RLIMIT_AS.
  constexpr size_t kLargestStep = size_t{4} << 20;
  while (!pages.empty()) {
    const size_t step = std::min({pages.size(), kLargestStep, file_bytes_ - offset % file_bytes_});
    // With an old size of zero, the old mapping stays.
    if (mremap(view_.data() + offset, 0, step, MREMAP_MAYMOVE | MREMAP_FIXED, pages.data()) ==
        MAP_FAILED)
      return SystemError("mremap");
    pages = pages.subspan(step);
    offset += step;
  }
  return absl::OkStatus();
}

}  // namespace clutch::client
