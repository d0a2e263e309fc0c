// clutch-link: holds gRPC and TLS for one program's use of one daemon. Only the ICD starts it, with
// a packet socket as its standard input; proto/jobs.proto has what they say to each other.
#include <grpc/grpc.h>

#include <csignal>
#include <thread>

#include "absl/strings/str_join.h"
#include "client/link/link.h"
#include "proto/base/files.h"
#include "proto/base/text.h"

namespace {

// A move may need them long after this process has left its folder.
void AnchorCredentialFiles() {
  std::vector<std::string> files = clutch::CredentialFiles();
  std::error_code ignored;
  for (std::string& file : files) {
    const std::string absolute = std::filesystem::absolute(file, ignored);
    if (!absolute.empty() && !absolute.contains(',')) file = absolute;
  }
  setenv("CLUTCH_CREDENTIALS", absl::StrJoin(files, ",").c_str(), 1);
}

}  // namespace

int main() try {
  using namespace clutch;
  if (!OpenStandardStreams()) return 1;
  Fd program(dup(STDIN_FILENO));
  if (CredentialsOf(program.get()).uid == static_cast<uid_t>(-1)) {
    PrintLine("clutch-link", "only Clutch's ICD can start this program");
    return 2;
  }
  dup2(STDOUT_FILENO, STDIN_FILENO);
  // It ends with its program, which may use the GPU while its whole service is being stopped.
  for (const int signal : {SIGHUP, SIGINT, SIGTERM, SIGPIPE}) std::signal(signal, SIG_IGN);
  AnchorCredentialFiles();
  PrepareGrpc();
  // It takes about as long as reading a credential, and is never undone.
  std::thread(grpc_init).detach();
  link::Serve(std::move(program));
  // Stopping gRPC's threads would only take time.
  _exit(0);
} catch (const std::exception& error) {
  clutch::PrintLine("clutch-link", error.what());
  return 1;
}
