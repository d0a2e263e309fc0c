#include <CLI/CLI.hpp>

#include <clocale>

#include "cli/commands/commands.h"
#include "proto/base/text.h"
#include "proto/base/units.h"
#include "proto/dial/servers.h"
#include "proto/protocol.h"

namespace clutch::cli {
namespace {

constexpr int kUsageError = 2;

int ExitStatus(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return 0;
    case absl::StatusCode::kInvalidArgument:
      return kUsageError;
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kDeadlineExceeded:
      return 3;
    case absl::StatusCode::kNotFound:
      return 4;
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kUnauthenticated:
      return 5;
    default:
      return 1;
  }
}

// The shells' completion scripts ask for this, so that they need no list of their own.
void PrintCompletions(CLI::App& app, const std::string& command) {
  const auto visible = [](const auto* item) { return !item->get_group().empty(); };
  const auto named =
      app.get_subcommands([&](const CLI::App* sub) { return sub->get_name() == command; });
  if (named.empty()) {
    for (const CLI::App* sub : app.get_subcommands(visible)) std::cout << sub->get_name() << "\n";
  }
  for (const CLI::Option* option : (named.empty() ? app : *named.front()).get_options(visible)) {
    for (const std::string& name : option->get_lnames()) std::cout << "--" << name << "\n";
  }
}

int Main(int argc, char** argv) {
  CLI::App app("Runs OpenCL programs through the Clutch daemon, and inspects its devices and jobs.",
               "clutch");
  app.set_version_flag("--version", absl::StrCat("clutch ", kVersion));
  app.require_subcommand(1);
  app.footer(
      "CLUTCH_SERVERS lists daemons as unix:PATH or HOST:PORT; CLUTCH_CREDENTIALS lists files from "
      "`clutch grant`.\n"
      "Without them, the servers of `clutch connect` are used.\n"
      "Exit status: 0 done, 1 failed, 2 bad usage, 3 no daemon, 4 no such job or name, 5 not "
      "allowed.");
  bool json = false;
  bool all = false;
  uint64_t id = 0;
  std::vector<uint64_t> ids;
  std::string server, name, file, duration = "5s", max_size = "64MiB";
  std::vector<std::string> program;
  std::map<const CLI::App*, std::function<absl::Status()>> actions;

  const auto add_shared_options = [&](CLI::App* to) {
    to->add_flag("--json", json, "Print JSON");
    to->add_option("--server", server, "Use this daemon instead of CLUTCH_SERVERS")
        ->type_name("ADDRESS");
  };
  add_shared_options(&app);
  const auto command = [&](const char* word, const char* summary, const char* examples,
                           std::function<absl::Status()> action) {
    CLI::App* sub =
        app.add_subcommand(word, summary)->footer(std::string("Examples:\n  ") + examples);
    add_shared_options(sub);
    actions[sub] = std::move(action);
    return sub;
  };
  const auto job_id = [&](CLI::App* sub) {
    sub->add_option("ID", id, "A job, from `clutch ps`")->required();
    return sub;
  };
  const auto job_ids = [&](CLI::App* sub) {
    sub->add_option("ID", ids, "Jobs, from `clutch ps`")->required();
  };

  CLI::App* run =
      app.add_subcommand("run", "Run a program with Clutch as its only OpenCL platforms");
  run->positionals_at_end()->footer(
      "Where no daemon is installed or configured, a private one runs for as long as the "
      "program.\n\nExamples:\n  clutch run "
      "-- clinfo -l\n  clutch run --device any --wait --memory 8GiB -- ./train");
  run->add_option("--server", server, "Use this daemon instead of CLUTCH_SERVERS")
      ->type_name("ADDRESS");
  const CLI::Option* privately =
      run->add_flag("--private")
          ->description("Use a daemon of its own, whatever else is there")
          ->excludes("--server");
  std::string priority, devices, memory;
  run->add_option("--device", devices,
                  "Show it only these: ids from `clutch devices`, or `any` for the least loaded")
      ->type_name("ID,...")
      ->multi_option_policy(CLI::MultiOptionPolicy::Join)
      ->delimiter(',');
  CLI::Option* wait =
      run->add_flag("--wait")->description("Queue for a job's slot, instead of failing");
  run->add_option("--memory", memory, "Also queue for that much of the device's memory")
      ->type_name("SIZE")
      ->needs(wait)
      ->check([](const std::string& text) {
        const absl::StatusOr<uint64_t> bytes = ParseSize(text);
        // A bare 512 surely does not mean bytes.
        return !bytes.ok()        ? Message(bytes.status())
               : *bytes < 1 << 20 ? "expected at least 1MiB"
                                  : "";
      });
  run->add_option("--priority", priority, "Lower the jobs' priority from the tenant's own")
      ->transform(CLI::IsMember({"low", "normal", "high"}, CLI::ignore_case));
  run->add_option("COMMAND", program, "The program and its arguments")->required();
  command("devices", "List devices, with their load and sensors", "clutch devices --json",
          [&] { return Devices(json); });
  command("ps", "List jobs", "clutch ps --all", [&] {
    return Ps(all, json);
  })->add_flag("-a,--all", all, "Also the latest 1000 that have ended, and why");
  job_id(command("inspect", "Show a job's queues, kernels and buffers, and what it waits for",
                 "clutch inspect 7", [&] { return Inspect(id, json); }));
  job_ids(command("kill", "End jobs; their programs get errors", "clutch kill 7 9",
                  [&] { return Kill(ids, json); }));
  job_ids(command("pause", "Save jobs and free their devices; their programs wait",
                  "clutch pause 7", [&] { return Pause(ids, json); }));
  job_ids(command("resume", "Let paused jobs go on", "clutch resume 7",
                  [&] { return Resume(ids, json); }));
  uint64_t device = 0;
  const auto device_id = [&](CLI::App* sub, const char* summary) {
    sub->add_option("--device", device, summary)
        ->type_name("ID")
        ->check(CLI::Range(1, 64).description(""));
  };
  CLI::Option_group* target =
      job_id(command("move", "Move a running job to another device or daemon",
                     "clutch move 7 --device 2\n  clutch move 7 --to gpu2:7461",
                     [&] { return Move(id, device, name, json); }))
          ->add_option_group("Target");
  device_id(target, "A device of its daemon, from `clutch devices`");
  target->add_option("--to", name, "Another of its program's CLUTCH_SERVERS")
      ->type_name("HOST:PORT");
  target->require_option(1);
  bool undo = false;
  CLI::App* drain = command("drain", "Admit no more jobs, and move those that run",
                            "clutch drain --device 2\n  clutch drain --undo",
                            [&] { return Drain(device, undo, json); });
  device_id(drain, "Only this device");
  drain->add_flag("--undo", undo, "Admit jobs again");
  command("restart", "Replace the daemon with its installed version; jobs go on", "clutch restart",
          [&] { return Restart(json); });
  command("top", "Watch devices and jobs", "clutch top\n  clutch top --json    (one sample)",
          [&] { return Top(json); });
  CLI::App* trace = job_id(command("trace", "Record a running job's timeline for Perfetto",
                                   "clutch trace 7 --duration 10s --out job.json",
                                   [&] { return Trace(id, duration, file, json); }));
  trace->add_option("-o,--out", file, "Default: clutch-ID.json")->type_name("FILE");
  trace->add_option("-d,--duration", duration, "How long to record")
      ->type_name("TIME")
      ->capture_default_str();
  command("bench", "Measure transfers and launches", "clutch bench --max-size 1GiB",
          [&] { return Bench(max_size, json); })
      ->add_option("--max-size", max_size, "The largest transfer")
      ->type_name("SIZE")
      ->capture_default_str();
  command("doctor",
          "Check the installation, run a kernel on each device, and say how to fix what fails",
          "clutch doctor", [&] { return Doctor(json); });
  std::string since, until;
  CLI::App* usage = command("usage", "Show device time, memory and jobs by tenant",
                            "clutch usage    (the past 30 days)\n  clutch usage --since 2026-12 "
                            "--until 2026-12    (that month)",
                            [&] { return Usage(since, until, json); });
  usage->add_option("--since", since, "From the start of this month, day or minute")
      ->type_name("DATE");
  usage->add_option("--until", until, "To the end of this month or day, or to this minute")
      ->type_name("DATE");
  GrantOptions granting;
  CLI::App* grant =
      command("grant", "Make a credential for another machine",
              "clutch grant laptop --out laptop.pem", [&] { return Grant(name, granting, json); });
  grant->add_option("NAME", name, "The tenant that its jobs run for")->required();
  grant->add_option("-o,--out", granting.file, "A new file for it")->type_name("FILE")->required();
  grant->add_option("--valid-for", granting.lifetime, "Its lifetime")
      ->type_name("TIME")
      ->capture_default_str();
  grant
      ->add_option("--address", granting.address,
                   "Where that machine finds the daemon, if not by its host's name")
      ->type_name("HOST:PORT");
  grant->add_flag("--admin", granting.administrator,
                  "Let it see and kill all jobs, and grant and revoke");
  command("grants", "List credentials, with their expiry and last use", "clutch grants",
          [&] { return Grants(json); });
  std::optional<std::string> credential;
  CLI::App* revoke = command("revoke", "Withdraw a name's credentials and end their jobs",
                             "clutch revoke laptop\n  clutch revoke laptop --id 5c1e07aa",
                             [&] { return Revoke(name, credential, json); });
  revoke->add_option("NAME", name, "As given to `clutch grant`")->required();
  revoke
      ->add_option_function<std::string>(
          "--id", [&](const std::string& text) { credential = text; },
          "Only this one, from `clutch grants`")
      ->type_name("ID");
  CLI::App* connect =
      command("connect", "Check a server and its credential, and remember both for this user",
              "clutch connect laptop.pem\n  clutch connect laptop.pem gpu1:7461",
              [&] { return Connect(file, name, json); });
  connect->add_option("FILE", file, "From `clutch grant`")->required();
  connect->add_option("SERVER", name, "HOST:PORT, if not the one that the file names");
  command("disconnect", "Forget a server of `clutch connect`", "clutch disconnect gpu1:7461",
          [&] { return Disconnect(name, json); })
      ->add_option("SERVER", name, "HOST:PORT, as `clutch doctor` shows it")
      ->required();
  CLI::App* complete = app.add_subcommand("complete")->group("");
  complete->add_option("COMMAND", name);

  // The flag parser would split and reinterpret some of a program's arguments, so it sees only the
  // program's name.
  int parsed = argc;
  if (argc > 2 && argv[1] == std::string_view("run")) {
    int first = 2;
    while (first < argc && argv[first][0] == '-' && argv[first - 1] != std::string_view("--")) {
      const CLI::Option* option = run->get_option_no_throw(argv[first]);
      first += option != nullptr && option->get_items_expected_min() > 0 ? 2 : 1;
    }
    parsed = std::min(first + 1, argc);
  }
  try {
    app.parse(parsed, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  if (!server.empty()) setenv("CLUTCH_SERVERS", server.c_str(), 1);
  if (!priority.empty()) setenv("CLUTCH_PRIORITY", priority.c_str(), 1);
  if (!devices.empty()) setenv("CLUTCH_DEVICES", devices.c_str(), 1);
  if (run->parsed()) {
    return Run({argv + parsed - program.size(), argv + argc},
               *wait ? std::optional(ParseSize(memory).value_or(0)) : std::nullopt,
               static_cast<bool>(*privately));
  }
  if (complete->parsed()) {
    PrintCompletions(app, name);
    return 0;
  }

  std::setlocale(LC_CTYPE, "");
  PrepareGrpc();
  const absl::Status status = actions.at(app.get_subcommands().front())();
  if (!status.message().empty()) PrintLine("clutch", Message(status));
  return std::fflush(stdout) == 0 ? ExitStatus(status) : 1;
}

}  // namespace
}  // namespace clutch::cli

int main(int argc, char** argv) try {
  return clutch::cli::Main(argc, argv);
} catch (const std::exception& error) {
  clutch::PrintLine("clutch", error.what());
  return 1;
}
