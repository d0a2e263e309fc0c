#include "client/program/includes/gather.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <random>

#include "proto/base/files.h"

namespace clutch::client {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Gather : public testing::Test {
 protected:
  Gather() {
    std::filesystem::current_path(folder_.path());
    for (const char* name : {"a.h", "b.h", "a_1.h", "secret", "NAME"}) std::ofstream(name) << name;
  }
  ~Gather() override { std::filesystem::current_path("/"); }

  // Each file holds its own name.
  static std::vector<std::string> Sent(std::string source, const std::string& options = "") {
    wire::Build build;
    build.set_options(options);
    const absl::Status status = GatherIncludes(source, build);
    if (!status.ok()) return {Message(status)};
    std::vector<std::string> names;
    for (const wire::File& file : build.files()) {
      if (file.has_content()) names.push_back(file.content());
    }
    return names;
  }

 private:
  const TemporaryFolder folder_ = *TemporaryFolder::Create();
};

TEST_F(Gather, SendsOnlyWhatTheSourceCanName) {
  EXPECT_THAT(Sent("// #include \"secret\"\n/*\n#include \"secret\"\n*/ x #include \"secret\"\n"
                   "constant char c[] = \"\\\n#include <secret>\";\n#define UNUSED \"secret\"",
                   "-I . -DALSO_UNUSED=secret"),
              IsEmpty());
  EXPECT_THAT(Sent("#define FIRST(a, b) a\n#define NAME FIRST(\"a.h\", \"secret\")\n#include NAME"),
              ElementsAre("a.h"));
}

TEST_F(Gather, SendsWhatEachDefinitionNames) {
  EXPECT_THAT(
      Sent("#ifdef cl_khr_fp64\n#define H \"a.h\"\n#else\n#define H <b.h>\n#endif\n#include H"),
      ElementsAre("a.h", "b.h"));
  EXPECT_THAT(Sent("#define Q(x) #x\n#define N(x) Q(a_##x.h)\n#define M(x) N(x)\n#include M(ONE)",
                   "-D ONE"),
              ElementsAre("a_1.h"));
}

TEST_F(Gather, TakesManyUsesOfAMacroWithManyDefinitions) {
  std::string source = "#define Q(x) #x\n#define N(x) Q(a_##x.h)\n#define M(x) N(x)\n";
  for (int i = 0; i < 500; ++i) source += absl::StrCat("#define T ", i, "\n#include M(T)\n");
  for (int i = 0; i < 50'000; ++i) source += absl::StrCat("#define T", i, " T", i + 1, "\n");
  EXPECT_THAT(Sent(source), ElementsAre("a_1.h"));
}

TEST_F(Gather, LeavesABuildWithNoHeadersAsItIs) {
  std::string source = "#if X / 2\n#endif";
  wire::Build build;
  build.set_options("-I /usr/include");
  const std::string before = build.SerializeAsString();
  ASSERT_TRUE(GatherIncludes(source, build).ok());
  EXPECT_EQ(build.SerializeAsString(), before);
}

TEST_F(Gather, RefusesMacrosThatExpandWithoutBound) {
  std::string nested = "a";
  for (int i = 0; i < 60; ++i) nested = absl::StrCat("D(", nested, ")");
  EXPECT_THAT(Sent("#define D(x) x x\n#include " + nested),
              ElementsAre(HasSubstr("expand too far")));
}

TEST_F(Gather, TakesAnyText) {
  const std::string parts[] = {"\n#include ",
                               "\n#define ",
                               "\n#if ",
                               "__has_include",
                               "A",
                               "B(",
                               "(",
                               ")",
                               ",",
                               " ",
                               "#",
                               "##",
                               "\"",
                               "'",
                               "<",
                               ">",
                               "/",
                               "/*",
                               "*/",
                               "\\",
                               "\n",
                               "??",
                               "a.h",
                               "\xFF",
                               "...",
                               "cl0xs",
                               "_",
                               "1",
                               std::string(1, '\0')};
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string source;
    for (size_t left = random() % 40; left != 0; --left)
      source += parts[random() % std::size(parts)];
    ASSERT_THAT(Sent(source, "-D" + parts[random() % std::size(parts)]),
                testing::Each(testing::Ne("secret")));
  }
}

}  // namespace
}  // namespace clutch::client
