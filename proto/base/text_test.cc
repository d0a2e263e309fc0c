#include "proto/base/text.h"

#include <gtest/gtest.h>

#include "proto/base/units.h"

namespace clutch {
namespace {

TEST(Printable, KeepsTextAndEscapesWhatATerminalWouldObey) {
  EXPECT_EQ(Printable("größe 数"), "größe 数");
  EXPECT_EQ(Printable("a\033[2J\r\n\x7f"), "a\\x1b[2J\\x0d\\x0a\\x7f");
  EXPECT_EQ(Printable("\xc2\x9b\xff\xc3"), "\\xc2\\x9b\\xff\\xc3");
  EXPECT_EQ(Printable(std::string{'\xe2', '\x80', '\xae'}), "\\xe2\\x80\\xae");
  EXPECT_EQ(Printable("a\nb", 256, true), "a\nb");
  EXPECT_EQ(Printable("ääää", 3), "ää...");
}

TEST(Units, SizesReadAsPeopleTypeThem) {
  const std::pair<const char*, uint64_t> sizes[] = {
      {"512MiB", 512 << 20}, {"512 MB", 512'000'000},     {"2g", uint64_t{2} << 30},
      {" 1.5 Gi ", 3 << 29}, {"512\u00a0mib", 512 << 20}, {"4096", 4096},
      {"10 bytes", 10}};
  for (const auto& [text, bytes] : sizes) EXPECT_EQ(ParseSize(text).value_or(0), bytes) << text;
  for (const char* text : {"", "-1g", "1,5 GB", "2 cows", "99999999999t"})
    EXPECT_FALSE(ParseSize(text).ok()) << text;
  EXPECT_EQ(FormatSize(3 << 29), "1.5 GiB");
}

TEST(Units, DurationsReadAsPeopleTypeThem) {
  const std::pair<const char*, int> durations[] = {{"1m30s", 90'000},
                                                   {"1m 30s", 90'000},
                                                   {"250ms", 250},
                                                   {"1.5 Hours", 5'400'000},
                                                   {"2 mins", 120'000}};
  for (const auto& [text, ms] : durations) EXPECT_EQ(ParseDuration(text)->count(), ms) << text;
  for (const char* text : {"", "30", "1m30", "soon", "-5s", "9999999999d"})
    EXPECT_FALSE(ParseDuration(text).ok()) << text;
  EXPECT_EQ(FormatSeconds(90), "1m30s");
}

}  // namespace
}  // namespace clutch
