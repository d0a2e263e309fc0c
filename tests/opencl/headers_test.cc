// The worker's compiler finds what it would find in this process.
#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "tests/opencl/fixture.h"

namespace clutch::test {
namespace {

namespace fs = std::filesystem;

constexpr char kQuote[] = "#define QUOTE_(x) #x\n#define QUOTE(x) QUOTE_(x)\n";

class Headers : public OpenCl {
 protected:
  Headers() {
    std::string name = fs::absolute(testing::TempDir()) / "headers_XXXXXX";
    fs::current_path(here = fs::canonical(mkdtemp(name.data())));
  }
  ~Headers() override {
    fs::current_path(before_);
    fs::remove_all(here);
  }

  static void Put(const fs::path& path, const std::string& text) {
    fs::create_directories(fs::absolute(path).parent_path());
    std::ofstream(path) << text;
  }

  // What V stands for after these lines.
  cl_uint V(const std::string& lines, const std::string& options = "-I .") const {
    const cl::Program built(context, lines + "\nkernel void k(global uint* out) { *out = V; }");
    if (ErrorOf([&] { built.build(options.c_str()); }) != CL_SUCCESS) {
      ADD_FAILURE() << built.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device);
      return 0;
    }
    const cl::Buffer out = Upload({0});
    cl::Kernel kernel(built, "k");
    kernel.setArg(0, out);
    queue.enqueueTask(kernel);
    return Download(out)[0];
  }

  std::string here;

 private:
  const fs::path before_ = fs::current_path();
};

TEST_F(Headers, DotsAfterALinkLeadToItsTargetsParent) {
  Put("lib/include/lib.h", "#include \"../config.h\"\n#ifndef V\n#define V 1\n#endif\n");
  Put("lib/config.h", "#define V 1000\n");
  Put("app/config.h", "\n");
  fs::create_directory_symlink("../lib/include", "app/relative");
  fs::create_directory_symlink(here + "/app/relative", "app/absolute");
  fs::create_symlink("loop.h", "app/loop.h");
  for (const std::string link : {"relative", "absolute"}) {
    EXPECT_EQ(V("#include \"config.h\"\n#if 0\n#include \"loop.h\"\n#endif\n#include \"" + link +
                    "/lib.h\"",
                "-I " + here + "/app"),
              1000U);
  }
}

TEST_F(Headers, AFileIsOneFileUnderEveryName) {
  Put("once.h", "#pragma once\n#ifdef V\n#undef V\n#define V 2\n#else\n#define V 1\n#endif\n");
  fs::create_symlink("once.h", "soft.h");
  fs::create_hard_link("once.h", "hard.h");
  fs::copy_file("once.h", "copy.h");
  const std::string first = "#include \"once.h\"\n";
  EXPECT_EQ(V(first + "#include \"soft.h\"\n#include \"hard.h\"\n#include \"" + here + "/once.h\""),
            1U);
  EXPECT_EQ(V(first + "#include \"copy.h\""), 2U);
}

TEST_F(Headers, MacrosReallyExpand) {
  Put("impl_float.h", "#define V 42\n");
  Put("impl_2.h", "#define V 43\n");
  Put("names.h", "#define NAME_b \"impl_2.h\"\n");
  const std::string otherwise = "\n#else\n#define V 0\n#endif";
  const std::string impl = kQuote + std::string("#define IMPL(t) QUOTE(impl_##t.h)\n");
  EXPECT_EQ(V(impl + "#if __has_include(IMPL(float))\n#include IMPL(float)" + otherwise), 42U);
  EXPECT_EQ(V(impl +
              "#define HAS(...) __has_include(IMPL(__VA_ARGS__))\n"
              "#if defined(IMPL) && HAS(float)\n#define V 5" +
              otherwise),
            5U);
  EXPECT_EQ(V("#include <names.h>\n#define CAT_(a, b) a##b\n#define CAT(a, b) CAT_(a, b)\n"
              "#ifdef __OPENCL_VERSION__\n#define WHICH b\n#else\n#define WHICH a\n#endif\n"
              "#include CAT(NAME_, WHICH)"),
            43U);
  EXPECT_EQ(V("#define FILE <T.h>\n#include FILE", "-I . -DT=impl_2"), 43U);
}

TEST_F(Headers, AMacroMaySpellAnAbsolutePath) {
  Put("kinds/a.h", "#define A 1\n");
  Put("kinds/b.h", "#define B 20\n");
  Put("kinds/each.h", "#include QUOTE(FOLDER/KIND.h)\n#undef KIND\n");
  const std::string both =
      "#define KIND a\n#include QUOTE(FOLDER/each.h)\n#define KIND b\n"
      "#include QUOTE(FOLDER/each.h)\n#define V (A + B) * 6 / 3";
  EXPECT_EQ(V(kQuote + both, "-D FOLDER=" + here + "/kinds"), 42U);
  EXPECT_EQ(V(kQuote + ("#define FOLDER " + here + "/kinds\n") + both, ""), 42U);
}

TEST_F(Headers, DirectivesMayBeWrittenInAnyWay) {
  Put("v.h", "\xEF\xBB\xBF#include \"w.h\" // it's\r\n");
  Put("w.h", "#define V 7");
  for (const std::string line : {"# /* a\n b */ inc\\\nlude /**/ \"v.h\"", "%:include<v.h>",
                                 "constant char c[] = \"/*\";\n#include \"v.h\"\n/**/",
                                 "#if 0\nit's\n#endif\n#import \"v.h\""}) {
    EXPECT_EQ(V(line), 7U) << line;
  }
}

TEST_F(Headers, FoldersMayHaveAnyName) {
  for (const std::string folder : {"my work", "it's \"q\" $x -I", "caf\xC3\xA9\\\xFF"}) {
    Put(fs::path(here) / folder / "inc/v.h", "#include \"../../top.h\"\n");
    Put(here + "/top.h", "#define V 7\n");
    fs::current_path(fs::path(here) / folder);
    EXPECT_EQ(V("#include \"v.h\"", "-I inc"), 7U) << folder;
  }
  Put(here + "/caf\xC3\xA9@1/v.h", "#define V 8\n");
  EXPECT_EQ(V(kQuote + ("#include QUOTE(" + here + "/caf\xC3\xA9@1/v.h)")), 8U);
}

TEST_F(Headers, FoldersAreSearchedInTheirOrder) {
  Put("first/v.h", "#include_next <v.h>\n#define V (W + 1)\n");
  Put("second/v.h", "#define W 10\n");
  EXPECT_EQ(V("#include <v.h>", "-Ifirst -I " + here + "/second"), 11U);
  std::string past_the_root;
  for (int i = 0; i < 20; ++i) past_the_root += "../";
  EXPECT_EQ(V("#include <v.h>\n#define V W", "-I " + past_the_root + here + "/second"), 10U);
}

TEST_F(Headers, NeitherAnEarlierBuildsFilesNorTheWorkersOwnAreFound) {
  // The sources differ, since NVIDIA's cache does not notice that a file has gone.
  int builds = 0;
  const auto has = [&](const std::string& name) {
    return V("#if __has_include(" + name + ")\n#define V 1\n#else\n#define V 2\n#endif\n" +
             "constant int build = " + std::to_string(++builds) + ";");
  };
  Put("v.h", "");
  EXPECT_EQ(has("\"v.h\""), 1U);
  fs::remove("v.h");
  EXPECT_EQ(has("\"v.h\""), 2U);
  // A sandbox has this folder.
  if (fs::exists("/cache")) return;
  EXPECT_EQ(has("\"/cache/../etc/ld.so.cache\""), 2U);
}

TEST_F(Headers, AHeaderKeepsItsTime) {
  Put("v.h", "constant char stamp[] = __TIMESTAMP__;\n#define V (stamp[23] - '0')\n");
  const timespec in_1974[] = {{140'000'000}, {140'000'000}};
  ASSERT_EQ(utimensat(AT_FDCWD, "v.h", in_1974, 0), 0);
  EXPECT_EQ(V("#include \"v.h\""), 4U);
}

}  // namespace
}  // namespace clutch::test
