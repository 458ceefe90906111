#include "gateway/api/service.h"

#include <gtest/gtest.h>

#include "tests/support/expect_error.h"

namespace hearth {
namespace {

TEST(Services, DoNoWorkForACallerThatHasLeft) {
  Service service("model", {}, {});
  const CallerHooks gone{.is_gone = [] { return true; }};
  EXPECT_TRUE(
      fails_with(ErrorCode::kCancelled, {"cancelled"}, [&] { service.tokenize("a", {}, gone); }));
}

}  // namespace
}  // namespace hearth
