#include "cli/commands/progress.h"

#include <unistd.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/text.h"
#include "proto/base/units.h"

namespace clutch::cli {
namespace {

constexpr std::chrono::seconds kLogPeriod{5};
constexpr char kEraseLine[] = "\r\033[K";

}  // namespace

void Progress::Show(const wire::Stage& stage) {
  if (Clock::now() < next_) return;
  std::string line = stage.job() != 0 ? absl::StrCat("job ", stage.job(), ": ") : "";
  line += Printable(stage.doing());
  if (stage.total_bytes() != 0)
    absl::StrAppend(&line, ", ", FormatSize(stage.done_bytes()), " of ",
                    FormatSize(stage.total_bytes()));
  on_screen_ = isatty(STDERR_FILENO);
  if (on_screen_) return void(std::fputs((kEraseLine + line).c_str(), stderr));
  PrintLine("clutch", line);
  next_ = Clock::now() + kLogPeriod;
}

void Progress::Clear() {
  if (std::exchange(on_screen_, false)) std::fputs(kEraseLine, stderr);
}

}  // namespace clutch::cli
