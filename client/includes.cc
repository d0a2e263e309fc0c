#include "client/includes.h"

#include <re2/re2.h>

#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "proto/files.h"
#include "proto/protocol.h"

namespace clutch::client {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxFiles = 10'000;
constexpr size_t kMaxBytes = size_t{256} << 20;
constexpr size_t kMaxSpellings = 256;

std::string Shipped(const fs::path& absolute) { return kClientFiles + absolute.string(); }

RE2::Options Bytes() { return RE2::Latin1; }

// Splits at white space outside double quotes.
std::vector<std::string> SplitOptions(const std::string& options) {
  static const RE2& word = *new RE2(R"(\s*((?:"[^"]*"|\S)+))", Bytes());
  std::vector<std::string> words;
  re2::StringPiece rest(options);
  for (std::string next; RE2::Consume(&rest, word, &next);) words.push_back(next);
  return words;
}

std::string Unquoted(const std::string& text) {
  return absl::StrReplaceAll(text, {{"\\\"", ""}, {"\"", ""}});
}

class Gatherer {
 public:
  explicit Gatherer(fs::path working_folder) : working_folder_(std::move(working_folder)) {}

  absl::StatusOr<BuildInputs> Gather(std::string options, std::vector<std::string> sources) {
    std::vector<std::string> words = SplitOptions(options);
    const bool names_folders = ReadOptions(words);
    for (const std::string& source : sources) Scan(source, working_folder_);
    // A later file can define the macro that an earlier #include names, so go on until nothing is
    // new.
    for (size_t known = SIZE_MAX; known != files_.size();) {
      known = files_.size();
      for (size_t i = 0; i < directives_.size(); ++i)
        RETURN_IF_ERROR(Follow(Directive(directives_[i])));
    }
    if (files_.empty() && !names_folders)
      return BuildInputs{std::move(options), std::move(sources)};

    for (std::string& source : sources) RedirectAbsolutePaths(source);
    for (auto& [path, content] : files_) RedirectAbsolutePaths(content);
    for (std::string& word : words) RedirectDefinition(word);
    words.push_back(IncludeOption(working_folder_));
    words.emplace_back("-I.");
    return BuildInputs{absl::StrJoin(words, " "), std::move(sources), std::move(files_)};
  }

 private:
  struct Directive {
    std::string operand;
    fs::path folder;
  };

  static std::string IncludeOption(const fs::path& folder) {
    const std::string quote = absl::StrContains(folder.string(), ' ') ? "\"" : "";
    return "-I " + quote + Shipped(folder) + quote;
  }

  // Joins each of -I and -D with its value. Returns whether there is any -I.
  bool ReadOptions(std::vector<std::string>& words) {
    for (size_t i = 0; i < words.size(); ++i) {
      if ((words[i] == "-I" || words[i] == "-D") && i + 1 < words.size()) {
        words[i] += words[i + 1];
        words.erase(words.begin() + static_cast<ptrdiff_t>(i) + 1);
      }
      const std::string value = words[i].substr(std::min<size_t>(2, words[i].size()));
      if (words[i].starts_with("-I") && !value.empty()) {
        words[i] = IncludeOption(search_.emplace_back(working_folder_ / Unquoted(value)));
      } else if (const size_t equals = value.find('=');
                 words[i].starts_with("-D") && equals != std::string::npos) {
        macros_[value.substr(0, equals)].insert(Unquoted(value.substr(equals + 1)));
      }
    }
    const bool any = !search_.empty();
    search_.push_back(working_folder_);
    return any;
  }

  void Scan(const std::string& text, const fs::path& folder) {
    if (!absl::StrContains(text, "include") && directives_.empty() && files_.empty()) return;
    static const RE2& comment = *new RE2(R"(/\*[^\n]*?\*/)", Bytes());
    static const RE2& directive = *new RE2(
        R"((?:#[ \t]*(include(?:_next)?|define)\b|(__has_include)[ \t]*\()[ \t]*([^\r\n]*))",
        Bytes());
    static const RE2& definition = *new RE2(R"((\w+)(?:\([^)]*\))?[ \t]+(.*))", Bytes());
    std::string plain = absl::StrReplaceAll(text, {{"\\\r\n", ""}, {"\\\n", ""}});
    RE2::GlobalReplace(&plain, comment, " ");
    re2::StringPiece rest(plain);
    for (std::string keyword, test, operand;
         RE2::FindAndConsume(&rest, directive, &keyword, &test, &operand);) {
      std::string name;
      std::string body;
      if (keyword != "define") {
        directives_.push_back({operand, folder});
      } else if (RE2::FullMatch(operand, definition, &name, &body)) {
        macros_[name].insert(body);
      }
    }
  }

  // Every name that an #include's operand could stand for.
  std::set<std::string> Spellings(const std::string& operand) const {
    static const RE2& literal = *new RE2(R"re(^(?:"([^"]*)"|<([^>]*)>))re", Bytes());
    static const RE2& path = *new RE2(R"re(("[^"]*"|[^\s"<>(),#]+))re", Bytes());
    static const RE2& identifier = *new RE2(R"((\w+))", Bytes());
    std::string quoted;
    std::string bracketed;
    if (RE2::PartialMatch(operand, literal, &quoted, &bracketed)) return {quoted + bracketed};

    std::vector<std::string> texts = {operand};
    std::set<std::string> names;
    for (size_t i = 0; i < texts.size(); ++i) {
      const std::string text = texts[i];
      re2::StringPiece rest(text);
      for (std::string name; RE2::FindAndConsume(&rest, path, &name);) names.insert(Unquoted(name));
      rest = text;
      for (re2::StringPiece name; RE2::FindAndConsume(&rest, identifier, &name);) {
        const auto macro = macros_.find(std::string(name));
        if (macro == macros_.end()) continue;
        for (const std::string& body : macro->second) {
          const std::string next =
              std::string(text).replace(name.data() - text.data(), name.size(), body);
          if (texts.size() < kMaxSpellings && std::ranges::count(texts, next) == 0)
            texts.push_back(next);
        }
      }
    }
    return names;
  }

  absl::Status Follow(const Directive& directive) {
    for (const std::string& name : Spellings(directive.operand)) {
      if (!tried_.emplace(directive.folder, name).second) continue;
      RETURN_IF_ERROR(Take(directive.folder, name));
      for (const fs::path& folder : search_) RETURN_IF_ERROR(Take(folder, name));
    }
    return absl::OkStatus();
  }

  absl::Status Take(const fs::path& folder, const std::string& name) {
    std::error_code error;
    const fs::path path = folder / name;
    if (!fs::is_regular_file(path, error)) return absl::OkStatus();
    if (name.starts_with('/')) absolute_names_.insert(name);
    // "a/../b" needs the folder a.
    fs::path passed;
    for (const fs::path& part : path) {
      if (part == "..") files_.emplace((passed / "").lexically_normal(), "");
      passed /= part;
    }
    const fs::path normal = path.lexically_normal();
    if (files_.contains(normal)) return absl::OkStatus();
    absl::StatusOr<std::string> content = ReadFile(path, kMaxBytes);
    // What this process cannot read, the compiler reports as missing, if it comes to that line.
    if (!content.ok() && !absl::IsResourceExhausted(content.status())) return absl::OkStatus();
    if (!content.ok() || (bytes_ += content->size()) > kMaxBytes || files_.size() >= kMaxFiles) {
      return absl::ResourceExhaustedError("a build can include 10,000 files and 256 MiB at most");
    }
    Scan(files_[normal] = *std::move(content), normal.parent_path());
    return absl::OkStatus();
  }

  void RedirectAbsolutePaths(std::string& text) const {
    for (const std::string& name : absolute_names_) {
      absl::StrReplaceAll({{"\"" + name + "\"", "\"" + Shipped(name) + "\""},
                           {"<" + name + ">", "<" + Shipped(name) + ">"},
                           {"(" + name + ")", "(" + Shipped(name) + ")"}},
                          &text);
    }
  }

  // -DFOLDER=/some/folder, where an #include is spelled with FOLDER.
  void RedirectDefinition(std::string& word) const {
    const size_t equals = word.find('=');
    if (!word.starts_with("-D") || equals == std::string::npos) return;
    const std::string value = Unquoted(word.substr(equals + 1));
    const auto spelled_with_it = [&](const std::string& name) { return name.starts_with(value); };
    if (value.starts_with('/') && std::ranges::any_of(absolute_names_, spelled_with_it)) {
      word.insert(word.find('/', equals), kClientFiles);
    }
  }

  const fs::path working_folder_;
  std::vector<fs::path> search_;
  std::map<std::string, std::set<std::string>> macros_;
  std::vector<Directive> directives_;
  std::set<std::pair<fs::path, std::string>> tried_;
  std::set<std::string> absolute_names_;
  std::map<std::string, std::string> files_;
  size_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<BuildInputs> GatherIncludes(std::string options, std::vector<std::string> sources,
                                           const fs::path& working_folder) {
  return Gatherer(working_folder).Gather(std::move(options), std::move(sources));
}

std::string RestorePaths(const std::string& log) {
  const std::string root = absl::StrCat(kClientFiles, "/");
  return absl::StrReplaceAll(log, {{"./" + root, "/"}, {root, "/"}});
}

}  // namespace clutch::client
