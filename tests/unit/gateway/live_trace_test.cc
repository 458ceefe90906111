#include "gateway/api/live_trace.h"

#include <gtest/gtest.h>

#include "common/base/utf8.h"
#include "tests/support/expect_error.h"

namespace hearth {
namespace {

TEST(LiveTraces, PiecesAreSmallAndWholeAndEndWithTheFile) {
  Tracer tracer;
  bool drains = false;
  LiveTrace trace(
      tracer, 1e9, [&] { return drains; }, nullptr);
  Tracer::Capture whole(tracer);
  std::string event = R"(,{"name":")";
  while (event.size() < 4 * LiveTrace::kPieceBytes) event += "火";
  event += R"("})";

  std::string text;
  for (int turn = 0; !trace.finished(); ++turn) {
    if (turn < 2) tracer.add(",{}", event);
    drains = turn >= 2;  // With pieces of the first event still to come.
    const std::string piece = trace.next();
    ASSERT_EQ(utf8_prefix(piece).kind, Utf8Prefix::Kind::kCharacter);
    EXPECT_LT(piece.size(), LiveTrace::kPieceBytes + 4);
    text += piece;
  }
  EXPECT_TRUE(text == whole.finish());
}

TEST(LiveTraces, AReaderThatFallsBehindGetsAnErrorAndTracingEnds) {
  Tracer tracer;
  {
    LiveTrace trace(
        tracer, 1e9, [] { return false; }, nullptr);
    EXPECT_TRUE(tracer.wanted());
    tracer.add(",{}", std::string(Tracer::kMaxUnreadBytes, ' '));
    tracer.add(",{}", ",{}");
    EXPECT_TRUE(fails_with(ErrorCode::kExhausted, {"faster"}, [&] { trace.next(); }));
  }
  EXPECT_FALSE(tracer.wanted());
}

}  // namespace
}  // namespace hearth
