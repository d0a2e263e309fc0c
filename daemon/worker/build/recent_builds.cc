#include "daemon/worker/build/recent_builds.h"

#include <re2/re2.h>

#include <fstream>

#include "proto/base/files.h"

namespace clutch::worker {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxRecipes = 8;
constexpr std::chrono::milliseconds kLongestBuild{150};

// The last part is the format's version. Recipes of any other are never read, and age out.
fs::path Folder() { return UserFolder("XDG_CACHE_HOME", ".cache") / "clutch-recent-builds-1"; }

// __TIME__, __TIMESTAMP__ and __DATE__, or a first part from which pasting could make them.
bool MayAskTheTime(const std::string& text) {
  static const RE2& name =
      *new RE2(R"(\b_(_(T(I(M(E(_?_?|S\w*))?)?)?|D(A(T(E_?_?)?)?)?)?)?\b)", RE2::Latin1);
  return RE2::PartialMatch(text, name);
}

}  // namespace

std::optional<std::string> RecipeOf(const wire::Build& build, const std::string& source) {
  const size_t bytes = build.ByteSizeLong() + (build.has_source() ? 0 : source.size());
  if (build.step() != wire::Build::BUILD || source.empty() || bytes > kMaxRecentBuildBytes) {
    return std::nullopt;
  }
  if (MayAskTheTime(source) || MayAskTheTime(build.options()) ||
      std::ranges::any_of(build.files(), MayAskTheTime, &wire::File::content)) {
    return std::nullopt;
  }
  wire::Build recipe;
  recipe.set_working_folder(build.working_folder());
  recipe.set_options(build.options());
  recipe.set_source(source);
  *recipe.mutable_files() = build.files();
  return recipe.SerializeAsString();
}

void NoteRecentBuild(const std::string& recipe, std::chrono::nanoseconds duration) {
  static size_t noted = 0;
  if (duration > kLongestBuild || noted++ >= kMaxRecipes) return;
  std::error_code ignored;
  fs::create_directory(Folder(), ignored);
  // A torn file costs nothing but time: no job will ask for what it describes.
  std::ofstream(Folder() / std::to_string(std::hash<std::string>()(recipe)), std::ios::binary)
      << recipe;
}

std::vector<std::string> TakeRecentBuilds() {
  std::vector<std::string> recipes;
  std::error_code error;
  for (fs::directory_iterator file(Folder(), error), end;
       file != end && recipes.size() < kMaxRecipes; file.increment(error)) {
    if (!file->is_regular_file(error)) continue;
    if (auto recipe = ReadFile(*file, kMaxRecentBuildBytes); recipe.ok()) {
      recipes.push_back(*std::move(recipe));
    }
  }
  fs::remove_all(Folder(), error);
  return recipes;
}

}  // namespace clutch::worker
