#include <unistd.h>

#include <CLI/CLI.hpp>

#include "daemon/daemon.h"
#include "daemon/loading.h"
#include "proto/base/files.h"
#include "proto/base/text.h"
#include "proto/dial/servers.h"
#include "proto/protocol.h"

namespace {

constexpr char kSystemConfig[] = "/etc/clutch/clutchd.toml";

}  // namespace

int main(int argc, char** argv) try {
  using namespace clutch;
  if (!OpenStandardStreams()) return 1;
  daemon::Options options;
  if (geteuid() == 0) {
    options = {.socket = kSystemSocket, .state_dir = "/var/lib/clutch"};
    if (access(kSystemConfig, F_OK) == 0) options.config = kSystemConfig;
  } else {
    options.state_dir = UserFolder("XDG_STATE_HOME", ".local/state") / "clutch";
  }
  bool only_check = false;
  CLI::App app("Owns this machine's OpenCL devices and shares them safely.", "clutchd");
  app.set_version_flag("--version", absl::StrCat("clutchd ", kVersion));
  app.add_option("--socket", options.socket,
                 "The unix socket (a user's default: clutch.sock in the state folder)")
      ->type_name("PATH")
      ->capture_default_str();
  app.add_option("--state-dir", options.state_dir,
                 "Keys, credentials, records, build caches and paused jobs")
      ->type_name("DIR")
      ->capture_default_str();
  app.add_option("--config", options.config, "Settings in TOML; SIGHUP reloads them")
      ->type_name("FILE");
  app.add_option("--listen", options.listen, "Also serve other machines, with mutual TLS")
      ->type_name("HOST:PORT");
  app.add_option("--kubelet", options.kubelet,
                 "Be a device plugin of the kubelet that has this root folder")
      ->type_name("DIR");
  app.add_option("--driver", options.drivers,
                 "Serve this driver instead of all that are installed; repeatable")
      ->type_name("LIBRARY");
  app.add_flag("--check", only_check, "Only check the configuration");
  app.add_flag("--private", options.is_private)->group("");
  app.footer("Examples:\n  clutchd\n  clutchd --listen 0.0.0.0:7461 --config clutchd.toml");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (options.socket.empty()) options.socket = options.state_dir + "/clutch.sock";
  if (options.is_private) options.config.clear();
  if (options.listen.starts_with(':')) options.listen.insert(0, "[::]");

  PrepareGrpc();
  absl::Status status = options.listen.empty() || IsHostAndPort(options.listen)
                            ? absl::OkStatus()
                            : absl::InvalidArgumentError("--listen needs HOST:PORT");
  if (status.ok())
    status = only_check ? daemon::LoadConfig(options).status() : daemon::Run(options, argv);
  if (!status.ok()) PrintLine("clutchd", Message(status));
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  clutch::PrintLine("clutchd", error.what());
  return 1;
}
