#include "client/process/spawn.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <sys/wait.h>

#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "client/process/threads.h"

namespace clutch::client {
namespace {

constexpr size_t kStackBytes = size_t{64} << 10;

// Found when the ICD is loaded, since a relative path holds only until the next chdir.
const std::filesystem::path& own_folder = *new auto([] {
  Dl_info own = {};
  dladdr(&kStackBytes, &own);
  std::error_code ignored;
  return std::filesystem::canonical(own.dli_fname, ignored).parent_path();
}());

struct Spawn {
  std::string path;
  std::vector<char*> environment;
  posix_spawn_file_actions_t files = {};
  posix_spawnattr_t attributes = {};
  int error = 0;
};

// Runs in a process between the two, which shares this one's memory. Its end orphans the program.
[[gnu::no_sanitize_address]] int SpawnAndExit(void* argument) {
  Spawn& spawn = *static_cast<Spawn*>(argument);
  char* const arguments[] = {spawn.path.data(), nullptr};
  pid_t pid = 0;
  spawn.error = posix_spawn(&pid, arguments[0], &spawn.files, &spawn.attributes, arguments,
                            spawn.environment.data());
  return 0;
}

}  // namespace

absl::Status SpawnDetached(const std::string& name, const Fd& socket) {
  Spawn spawn = {own_folder / name};
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("LD_PRELOAD=")) spawn.environment.push_back(*entry);
  }
  spawn.environment.push_back(nullptr);

  posix_spawn_file_actions_init(&spawn.files);
  const absl::Cleanup destroy = [&] { posix_spawn_file_actions_destroy(&spawn.files); };
  // Whoever reads the application's output must see it end when the application does.
  const int last_kept = getenv("GRPC_VERBOSITY") != nullptr ? STDERR_FILENO : STDIN_FILENO;
  if (posix_spawn_file_actions_adddup2(&spawn.files, socket.get(), STDIN_FILENO) != 0 ||
      posix_spawn_file_actions_addclosefrom_np(&spawn.files, last_kept + 1) != 0) {
    return absl::ResourceExhaustedError("out of memory");
  }
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_init(&spawn.attributes);
  posix_spawnattr_setsigmask(&spawn.attributes, &none);
  // Not a session: the scheduler takes that for a group of its own, and round trips get 15% slower.
  posix_spawnattr_setflags(&spawn.attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);

  std::vector<char> stack(kStackBytes);
  pid_t between = -1;
  {
    // As in posix_spawn itself: no handler of the application's may run in that process.
    const SignalsBlocked blocked;
    // With no exit signal, only a wait that asks for such children sees it.
    between = clone(SpawnAndExit, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK, &spawn);
  }
  if (between < 0) return SystemError("cannot start ", spawn.path);
  TEMP_FAILURE_RETRY(waitpid(between, nullptr, __WCLONE));
  return absl::ErrnoToStatus(spawn.error, "cannot start " + spawn.path);
}

}  // namespace clutch::client
