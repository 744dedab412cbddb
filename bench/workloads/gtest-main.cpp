// GoogleTest's main, printing only how many tests passed.
#include <cstdio>
#include <gtest/gtest.h>

int main(int argc, char **argv) {
  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest &tests = *testing::UnitTest::GetInstance();
  delete tests.listeners().Release(tests.listeners().default_result_printer());
  int status = RUN_ALL_TESTS();
  std::printf("%d passed\n", tests.successful_test_count());
  return status;
}
