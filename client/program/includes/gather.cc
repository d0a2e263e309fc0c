#include "client/program/includes/gather.h"

#include <re2/re2.h>

#include <deque>

#include "absl/strings/ascii.h"
#include "client/program/includes/file_tree.h"
#include "client/program/includes/macros.h"
#include "proto/base/status_macros.h"

namespace clutch::client {
namespace {

constexpr std::string_view kFolderOptions[] = {"-I", "-isystem", "-iquote", "-idirafter",
                                               "--include-directory="};
constexpr std::string_view kFileOptions[] = {"-include", "-imacros"};

// Splits at white space outside double quotes.
std::vector<Excerpt> SplitOptions(std::string& options) {
  std::vector<Excerpt> words(1);
  bool quoted = false;
  for (size_t at = 0; at < options.size(); ++at) {
    const bool escaped = at != 0 && options[at - 1] == '\\';
    if (options[at] == '"' && !escaped) quoted = !quoted;
    if (quoted || escaped || !absl::ascii_isspace(options[at])) {
      words.back().Add(options[at], {&options, at});
    } else if (!words.back().text.empty()) {
      words.emplace_back();
    }
  }
  return words;
}

// Drivers differ in which quotes and backslashes of an option they take away.
std::vector<Excerpt> Readings(const Excerpt& value) {
  std::vector<Excerpt> readings = {value};
  for (const std::string_view dropped : {"\"", "\\", "\"'\\"}) {
    Excerpt reading = value;
    std::erase_if(reading.text, [&](char c) { return dropped.contains(c); });
    if (!std::ranges::contains(readings, reading.text, &Excerpt::text)) readings.push_back(reading);
  }
  return readings;
}

class Gatherer {
 public:
  absl::Status Gather(std::string& source, wire::Build& build) {
    ReadOptions(*build.mutable_options());
    Scan(source, tree_.working_folder());
    for (wire::File& header : *build.mutable_headers())
      Scan(*header.mutable_content(), tree_.working_folder());
    // A later file can define the macro that an earlier line names, so go on until nothing is new.
    while (!lines_.empty()) {
      const size_t definitions = macros_.definition_count();
      std::deque<Line> computed;
      while (!lines_.empty()) {
        Line line = std::move(lines_.front());
        lines_.pop_front();
        RETURN_IF_ERROR(Follow(line));
        if (line.uses_macros()) computed.push_back(std::move(line));
      }
      if (macros_.definition_count() != definitions) lines_ = std::move(computed);
    }
    if (followed_.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(RedirectAbsolutePaths(*build.mutable_options()));
    std::move(tree_).Describe(build);
    return absl::OkStatus();
  }

 private:
  // An #include's operand or a condition, and the folder of its file.
  struct Line {
    bool uses_macros() const {
      return is_condition || !(text.text.starts_with('"') || text.text.starts_with('<'));
    }

    Excerpt text;
    bool is_condition;
    std::filesystem::path folder;
  };

  void ReadOptions(std::string& options) {
    const std::vector<Excerpt> words = SplitOptions(options);
    for (size_t i = 0; i < words.size(); ++i) {
      const auto values = [&](std::string_view option) {
        if (!words[i].text.starts_with(option)) return std::vector<Excerpt>();
        const bool apart = words[i].text == option && i + 1 < words.size();
        return Readings(apart ? words[i + 1] : words[i].Part(option.size()));
      };
      for (Excerpt& definition : values("-D")) {
        const size_t equals = definition.text.find('=');
        equals != std::string::npos ? void(definition.text[equals] = ' ')
                                    : void(definition.text += " 1");
        macros_.Define(definition);
      }
      for (const std::string_view option : kFolderOptions) {
        for (const Excerpt& folder : values(option)) {
          search_.insert(tree_.working_folder() / folder.text);
          if (folder.text.starts_with('/')) absolute_folders_.insert(folder.slashes.front());
        }
      }
      for (const std::string_view option : kFileOptions) {
        for (Excerpt& file : values(option)) {
          file.text = '<' + file.text + '>';
          lines_.push_back({file, false, tree_.working_folder()});
        }
      }
    }
  }

  void Scan(std::string& text, const std::filesystem::path& folder) {
    if (!scanned_.emplace(&text, folder).second) return;
    for (auto& [keyword, rest] : FindDirectives(text)) {
      const bool is_condition = keyword == "if" || keyword == "elif";
      if (keyword == "define") {
        macros_.Define(rest);
      } else if (is_condition || keyword == "include" || keyword == "include_next" ||
                 keyword == "import") {
        // Conditions last, when the macros that they use are likely to be known.
        lines_.insert(is_condition ? lines_.end() : lines_.begin(),
                      {std::move(rest), is_condition, folder});
      }
    }
  }

  absl::Status Follow(const Line& line) {
    ASSIGN_OR_RETURN(const std::vector<Excerpt> names, line.is_condition
                                                           ? macros_.NamesTestedBy(line.text)
                                                           : macros_.NamesOf(line.text));
    for (const Excerpt& name : names) {
      const bool absolute = name.text.starts_with('/');
      std::set<std::filesystem::path> folders = {"/"};
      if (!absolute) (folders = search_).insert(line.folder);
      bool found = false;
      for (const std::filesystem::path& folder : folders) {
        ASSIGN_OR_RETURN(const bool there, Take(folder / name.text));
        found |= there;
      }
      if (absolute) absolute_names_[name.slashes.front()] |= found;
      if (found) inner_slashes_.insert(name.slashes.begin() + absolute, name.slashes.end());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Take(const std::filesystem::path& path) {
    const auto [known, is_new] = followed_.emplace(path.string(), false);
    if (!is_new) return known->second;
    ASSIGN_OR_RETURN(const std::optional<FileTree::Header> header, tree_.Add(path));
    if (header) Scan(*header->content, header->folder);
    return known->second = header.has_value();
  }

  // Also of files that are not here, or the compiler might find the worker's own.
  absl::Status RedirectAbsolutePaths(std::string& options) {
    const std::string above_root = tree_.PathAboveRoot();
    std::map<Site, std::string> prefixes;
    for (const Site site : absolute_folders_) prefixes[site] = above_root + "/" + kClientRoot;
    for (const auto& [site, found] : absolute_names_) {
      if (site.text != nullptr && !inner_slashes_.contains(site)) {
        prefixes[site] = kClientRoot;
      } else if (found) {
        return absl::InvalidArgumentError(
            "a macro's slash both begins the path of one header and stands inside another's");
      }
    }
    std::map<std::string*, std::pair<std::string, size_t>> rewritten;
    for (const auto& [site, prefix] : prefixes) {
      auto& [text, done] = rewritten[site.text];
      text.append(*site.text, done, site.offset - done).append(prefix);
      done = site.offset;
    }
    for (auto& [original, part] : rewritten) *original = part.first + original->substr(part.second);
    if (!absolute_names_.empty()) options += " -I " + above_root;
    return absl::OkStatus();
  }

  FileTree tree_;
  Macros macros_;
  // Drivers look in the working folder too.
  std::set<std::filesystem::path> search_ = {tree_.working_folder()};
  std::deque<Line> lines_;
  std::set<std::pair<const std::string*, std::filesystem::path>> scanned_;
  // Each path that was tried, and whether it is a file.
  std::map<std::string, bool> followed_;
  // The first slashes of absolute paths; for names, with whether any of them is a file.
  std::set<Site> absolute_folders_;
  std::map<Site, bool> absolute_names_;
  std::set<Site> inner_slashes_;
};

}  // namespace

absl::Status GatherIncludes(std::string& source, wire::Build& build) {
  return Gatherer().Gather(source, build);
}

std::string RestorePaths(std::string log) {
  static const RE2& prefix = *new RE2(std::string(R"((\.\.?/)*)") + kClientRoot + "/", RE2::Latin1);
  RE2::GlobalReplace(&log, prefix, "/");
  return log;
}

}  // namespace clutch::client
