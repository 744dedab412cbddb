#include <gtest/gtest.h>

extern "C" int from_archive();
extern "C" int from_shared();

namespace {

void die() {
  fputs("last words", stderr);
  abort();
}

TEST(Libraries, Archive) {
  EXPECT_EQ(from_archive(), 1);
}

TEST(Libraries, Shared) {
  EXPECT_EQ(from_shared(), 2);
}

TEST(StylesDeathTest, Fast) {
  GTEST_FLAG_SET(death_test_style, "fast");
  EXPECT_DEATH(die(), "^last words$");
}

TEST(StylesDeathTest, Threadsafe) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(die(), "^last words$");
}

#ifdef __SANITIZE_ADDRESS__
TEST(SanitizerDeathTest, Overflow) {
  std::vector<char> bytes(4);
  EXPECT_DEATH(bytes.data()[bytes.size()] = 1, "heap-buffer-overflow");
}
#endif

} // namespace
