#include "daemon/config/config.h"

#define TOML_HEADER_ONLY 0
#include <toml++/toml.h>

#include <functional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "proto/base/files.h"
#include "proto/base/units.h"

namespace clutch::daemon {
namespace {

using Milliseconds = std::chrono::milliseconds;
using Reader = std::function<absl::Status(const toml::node&)>;
using Schema = std::map<std::string, Reader>;

constexpr size_t kMaxConfigBytes = size_t{1} << 20;

absl::Status Expected(const std::string& what) {
  return absl::InvalidArgumentError("expected " + what);
}

std::string WordOf(const toml::node& node) { return Folded(node.value_or(std::string_view())); }

bool SaysUnlimited(const toml::node& node) {
  return WordOf(node) == "unlimited" || WordOf(node) == "none";
}

absl::Status Read(const toml::node& node, bool& value) {
  if (!node.is_boolean()) return Expected("true or false");
  value = **node.as_boolean();
  return absl::OkStatus();
}

absl::Status Read(const toml::node& node, std::string& value) {
  if (!node.is_string()) return Expected("text in quotes");
  value = **node.as_string();
  return absl::OkStatus();
}

absl::Status Read(const toml::node& node, Milliseconds& value) {
  if (!node.is_string()) return Expected("a duration with its unit, in quotes, like \"30s\"");
  ASSIGN_OR_RETURN(value, ParseDuration(**node.as_string()));
  return absl::OkStatus();
}

absl::Status ReadSize(const toml::node& node, uint64_t& value) {
  if (!node.is_string() && !node.is_integer()) return Expected("a size in quotes, like \"512MiB\"");
  ASSIGN_OR_RETURN(
      value, ParseSize(node.is_string() ? **node.as_string() : absl::StrCat(**node.as_integer())));
  // A bare 512 surely does not mean bytes.
  if (value < (1 << 20))
    return Expected(absl::StrCat("a size of at least 1MiB, not ", FormatSize(value)));
  return absl::OkStatus();
}

// A number, also if it is in quotes.
std::optional<double> NumberOf(const toml::node& node) {
  double number = 0;
  if (node.is_string() && absl::SimpleAtod(**node.as_string(), &number)) return number;
  return node.is_number() ? node.value<double>() : std::nullopt;
}

absl::Status Read(const toml::node& node, uint64_t& count) {
  const double number = NumberOf(node).value_or(-1);
  if (!(number >= 0 && number <= 1e6) || number != std::floor(number))
    return Expected("a whole number from 0 to 1000000");
  count = static_cast<uint64_t>(number);
  return absl::OkStatus();
}

absl::Status Read(const toml::node& node, std::vector<std::string>& paths) {
  if (!node.is_array()) return Expected("a list of absolute paths");
  for (const toml::node& item : *node.as_array()) {
    if (!paths.emplace_back(item.value_or("")).starts_with('/'))
      return Expected("a list of absolute paths");
  }
  return absl::OkStatus();
}

absl::Status Read(const toml::node& node, std::map<std::string, std::string>& variables) {
  if (!node.is_table()) return Expected("a table, like { NAME = \"value\" }");
  for (const auto& [name, value] : *node.as_table())
    RETURN_IF_ERROR(Read(value, variables[std::string(name.str())]));
  return absl::OkStatus();
}

absl::Status Read(const toml::node& node, Priority& priority) {
  const std::optional<Priority> named = ParsePriority(node.value_or(std::string_view()));
  if (!named) return Expected(R"("low", "normal" or "high")");
  priority = *named;
  return absl::OkStatus();
}

absl::Status ReadDevices(const toml::node& node, uint64_t& devices) {
  constexpr int kMaxId = 64;
  devices = UINT64_MAX;
  if (WordOf(node) == "all") return absl::OkStatus();
  devices = 0;
  const auto add = [&](const toml::node& item) {
    uint64_t id = 0;
    if (!Read(item, id).ok() || id < 1 || id > kMaxId)
      return Expected(
          R"("all", or a list of ids from `clutch devices`, like [1, 2]; they begin at 1)");
    devices |= uint64_t{1} << (id - 1);
    return absl::OkStatus();
  };
  if (!node.is_array()) return add(node);
  for (const toml::node& item : *node.as_array()) RETURN_IF_ERROR(add(item));
  return absl::OkStatus();
}

absl::Status ReadTurns(const toml::node& node, std::optional<bool>& turns) {
  turns = node.value_exact<bool>();
  return turns || WordOf(node) == "measure" ? absl::OkStatus()
                                            : Expected(R"("measure", true or false)");
}

absl::Status ReadSwap(const toml::node& node, std::optional<uint64_t>& swap) {
  const std::string text = WordOf(node);
  swap = text == "unlimited" ? uint64_t{1} << 60 : 0;
  const bool off = text == "none" || text == "off" || node.value_exact<bool>() == false ||
                   node.value_exact<int64_t>() == 0 || ParseSize(text).value_or(1) == 0;
  return off || *swap != 0 ? absl::OkStatus() : ReadSize(node, *swap);
}

template <typename Value>
Reader Into(Value& value) {
  return [&value](const toml::node& node) { return Read(node, value); };
}

// For a name or an address, which cannot begin or end with a space.
Reader TrimmedInto(std::string& value) {
  return [&value](const toml::node& node) {
    RETURN_IF_ERROR(Read(node, value));
    absl::StripAsciiWhitespace(&value);
    return absl::OkStatus();
  };
}

Schema QuotaSchema(Quota& quota) {
  const auto memory = [&](const toml::node& node) {
    quota.memory.reset();
    return SaysUnlimited(node) ? absl::OkStatus() : ReadSize(node, quota.memory.emplace());
  };
  const auto timeout = [&](const toml::node& node) {
    quota.kernel_timeout.reset();
    if (SaysUnlimited(node)) return absl::OkStatus();
    RETURN_IF_ERROR(Read(node, quota.kernel_timeout.emplace()));
    return quota.kernel_timeout->count() > 0 ? absl::OkStatus()
                                             : Expected("at least \"1ms\", or \"unlimited\"");
  };
  const auto weight = [&](const toml::node& node) {
    quota.weight = NumberOf(node).value_or(0);
    return quota.weight >= Quota::kLeastWeight && quota.weight <= 1e6
               ? absl::OkStatus()
               : Expected("a number from 0.001 to 1000000");
  };
  return {{"memory", memory},
          {"jobs", Into(quota.jobs)},
          {"weight", weight},
          {"priority", Into(quota.priority)},
          {"devices", [&](const toml::node& node) { return ReadDevices(node, quota.devices); }},
          {"kernel_timeout", timeout}};
}

class Parser {
 public:
  explicit Parser(const std::string& path) : path_(path) {}

  absl::StatusOr<Config> Parse(const toml::table& root) const {
    Config config;
    const std::map<std::string, Schema> sections = {
        {"daemon",
         {{"admin_group", TrimmedInto(config.admin_group)},
          {"socket_group", TrimmedInto(config.socket_group)},
          {"metrics_listen", TrimmedInto(config.metrics_listen)},
          {"grace_period", Into(config.grace_period)},
          {"drain_time", Into(config.drain_time)},
          {"pause_on_stop", Into(config.pause_on_stop)},
          {"turns", [&](const toml::node& node) { return ReadTurns(node, config.turns); }},
          {"swap", [&](const toml::node& node) { return ReadSwap(node, config.swap); }},
          {"swap_turn", Into(config.swap_turn)},
          {"max_jobs", Into(config.max_jobs)}}},
        {"worker",
         {{"sandbox", Into(config.sandbox)},
          {"user", TrimmedInto(config.worker_user)},
          {"warm", Into(config.warm_workers)},
          {"paths", Into(config.worker_paths)},
          {"environment", Into(config.worker_environment)},
          {"cache_size",
           [&](const toml::node& node) { return ReadSize(node, config.cache_size); }}}},
        {"tls",
         {{"certificate", Into(config.tls_certificate)},
          {"key", Into(config.tls_key)},
          {"client_authority", Into(config.tls_client_authority)}}}};
    for (const auto& [key, node] : root) {
      const std::string name(key.str());
      if (name == "tenant") {
        ASSIGN_OR_RETURN(config.tenants, ReadSections(node, name));
      } else if (name == "group") {
        ASSIGN_OR_RETURN(config.groups, ReadSections(node, name));
      } else if (sections.contains(name)) {
        RETURN_IF_ERROR(ReadTable(node, name, sections.at(name)));
      } else {
        return Mistake(
            node, name,
            "unknown; settings go under [daemon], [worker], [tls], [group.NAME] or [tenant.NAME]");
      }
    }
    if (config.tls_certificate.empty() != config.tls_key.empty() ||
        config.tls_key.empty() != config.tls_client_authority.empty()) {
      return Mistake(*root.get("tls"), "tls", "needs all of certificate, key and client_authority");
    }
    return config;
  }

 private:
  absl::Status Mistake(const toml::node& node, const std::string& key,
                       absl::string_view what) const {
    return absl::InvalidArgumentError(
        absl::StrCat(path_, ": line ", node.source().begin.line, ": ", key, ": ", what));
  }

  absl::Status ReadTable(const toml::node& table, const std::string& name,
                         const Schema& schema) const {
    if (!table.is_table())
      return Mistake(table, name, "expected a section, written in single brackets");
    for (const auto& [key, node] : *table.as_table()) {
      const std::string full = absl::StrCat(name, ".", std::string(key.str()));
      const auto reader = schema.find(std::string(key.str()));
      if (reader == schema.end()) {
        const auto first = [](std::string* out, const auto& entry) { out->append(entry.first); };
        return Mistake(
            node, full,
            absl::StrCat("unknown key; the keys are ", absl::StrJoin(schema, ", ", first),
                         node.is_table() ? " (put a name with a dot in quotes)" : ""));
      }
      if (const absl::Status read = reader->second(node); !read.ok())
        return Mistake(node, full, read.message());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Config::Section>> ReadSections(const toml::node& all,
                                                            const std::string& kind) const {
    if (!all.is_table()) return Mistake(all, kind, "expected sections like [" + kind + ".NAME]");
    std::vector<Config::Section> sections;
    for (const auto& [key, node] : *all.as_table()) {
      const std::string name(key.str());
      Quota checked;
      RETURN_IF_ERROR(ReadTable(node, absl::StrCat(kind, ".", name), QuotaSchema(checked)));
      sections.emplace_back(name, node.source().begin.line,
                            [table = *node.as_table()](Quota& quota) {
                              const Schema schema = QuotaSchema(quota);
                              for (const auto& [setting, value] : table)
                                schema.at(std::string(setting.str()))(value).IgnoreError();
                            });
    }
    std::ranges::stable_sort(sections, {}, &Config::Section::line);
    return sections;
  }

  const std::string& path_;
};

}  // namespace

std::string Folded(std::string_view name) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace({name.data(), name.size()}));
}

std::optional<Priority> ParsePriority(std::string_view name) {
  const auto* found = std::ranges::find(kPriorityNames, Folded(name));
  if (found == kPriorityNames.end()) return std::nullopt;
  return static_cast<Priority>(found - kPriorityNames.begin());
}

Quota Config::QuotaOf(const std::string& tenant, const std::set<std::string>& its_groups) const {
  Quota quota;
  for (const Section& section : tenants) {
    if (section.IsFor("default")) section.apply(quota);
  }
  for (const Section& section : groups) {
    if (std::ranges::any_of(its_groups, std::bind_front(&Section::IsFor, &section)))
      section.apply(quota);
  }
  for (const Section& section : tenants) {
    if (section.IsFor(tenant) && !section.IsFor("default")) section.apply(quota);
  }
  return quota;
}

absl::StatusOr<Config> ParseConfig(const std::string& text, const std::string& path) {
  try {
    return Parser(path).Parse(toml::parse(text));
  } catch (const toml::parse_error& error) {
    const std::vector<absl::string_view> lines = absl::StrSplit(text, '\n');
    const size_t line = std::clamp<size_t>(error.source().begin.line, 1, lines.size());
    return absl::InvalidArgumentError(absl::StrCat(
        path, ": line ", line, ": ", absl::StripAsciiWhitespace(lines[line - 1]).substr(0, 80),
        ": not valid TOML: ", error.what()));
  }
}

absl::StatusOr<std::string> ReadConfig(const std::string& path) {
  return ReadFile(path, kMaxConfigBytes);
}

}  // namespace clutch::daemon
