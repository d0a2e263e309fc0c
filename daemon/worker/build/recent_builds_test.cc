#include "daemon/worker/build/recent_builds.h"

#include <gtest/gtest.h>

namespace clutch::worker {
namespace {

TEST(RecentBuilds, WhatMayAskForTheTimeIsNeverBuiltAhead) {
  for (const std::string text :
       {"x = __TIME__;", "__DATE__", "__TIMESTAMP__", "CAT(__TI, ME__)", "__DA\\\nTE__"}) {
    EXPECT_FALSE(RecipeOf({}, text)) << text;
    wire::Build with_header;
    with_header.add_files()->set_content(text);
    EXPECT_FALSE(RecipeOf(with_header, "kernel")) << text;
    wire::Build with_option;
    with_option.set_options("-DX=" + text);
    EXPECT_FALSE(RecipeOf(with_option, "kernel")) << text;
  }
  EXPECT_TRUE(RecipeOf({}, "__kernel void my__TIME__(__global int* _a)"));
}

}  // namespace
}  // namespace clutch::worker
