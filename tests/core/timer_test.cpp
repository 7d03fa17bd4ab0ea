#include <atomic>
#include <chrono>
#include <thread>

#include "support/resources.h"
#include "support/tensors.h"

#if HALFTAPE_CUDA
#include <cuda_runtime_api.h>
#endif

namespace halftape {
namespace {

using ::testing::IsEmpty;
using ::testing::MatchesRegex;
using ::testing::StartsWith;

struct TimersSetTo : CapturedLog {
  explicit TimersSetTo(const TimerSettings& settings) : before(set_timer_settings(settings)) {}
  ~TimersSetTo() { set_timer_settings(before); }

  TimerSettings before;
};

TEST(Timers, PrintOneIndentedLineEach) {
  const TimersSetTo log({.enabled = true, .rank = 3});
  const auto doubled = timed("inner", [](int x) { return 2 * x; });
  Timer outer("outer");
  EXPECT_EQ(doubled(4), 8);
  EXPECT_TRUE(outer.stop());
  EXPECT_FALSE(outer.stop());
  EXPECT_THAT(log.lines,
              ElementsAre(MatchesRegex(R"(    \[rank3\] \[inner\] time: [0-9]+\.[0-9]{4} seconds)"),
                          StartsWith("[rank3] [outer] time: ")));
}

TEST(Timers, AnInstanceOverridesTheSettings) {
  for (const bool enabled : {false, true}) {
    const TimersSetTo log({.enabled = enabled, .show_rank = false});
    EXPECT_EQ(Timer("usual").stop().has_value(), enabled);
    EXPECT_FALSE(Timer("off", {.enabled = false}).stop());
    EXPECT_TRUE(Timer("on", {.enabled = true}).stop());
    EXPECT_THAT(log.lines.back(), StartsWith("[on] time: "));
    EXPECT_EQ(log.lines.size(), enabled ? 2U : 1U);
  }
}

TEST(Timers, DepthSurvivesExceptionsAndBelongsToAThread) {
  const TimersSetTo log({.enabled = true, .show_rank = false});
  const auto failing = timed("a", timed("b", [] { throw Error("inside"); }));
  EXPECT_ERROR(failing(), "inside");
  timed("c", [] { std::thread(timed("d", [] {})).join(); })();
  EXPECT_THAT(log.lines,
              ElementsAre(StartsWith("    [b]"), StartsWith("[a]"), StartsWith("[d]"), StartsWith("[c]")));
}

TEST(Timers, TheGlobalRankComesBeforeTheLocalOne) {
  const ScopedVariable enabled("TIMER_ENABLED", "True");
  const ScopedVariable only("TIMER_RANK_ZERO_ONLY", "1");
  const ScopedVariable local("LOCAL_RANK", "0");
  const auto lines_with = [](const char* rank, const char* mpi_rank) {
    const ScopedVariable first("RANK", rank);
    const ScopedVariable second("OMPI_COMM_WORLD_RANK", mpi_rank);
    const TimersSetTo log(TimerSettings::from_environment());
    Timer("scope").stop();
    return log.lines;
  };
  EXPECT_THAT(lines_with("8", "0"), IsEmpty());
  EXPECT_THAT(lines_with(nullptr, "8"), IsEmpty());
  EXPECT_THAT(lines_with("0", "8"), ElementsAre(StartsWith("[rank0] [scope]")));
  EXPECT_THAT(lines_with("", nullptr), ElementsAre(StartsWith("[rank0] [scope]")));
}

#if HALFTAPE_CUDA
HT_CUDA_SUITE(GpuTimers);

TEST_P(GpuTimers, QueuedWorkCountsInTheScopeThatQueuedIt) {
  struct Work {
    std::atomic<bool> may_start = false;
    std::atomic<bool> done = false;
  };
  const Stream stream = Stream::create(device());
  const auto queue = [&](Work& work) {
    const cudaHostFn_t body = [](void* argument) {
      Work& self = *static_cast<Work*>(argument);
      self.may_start.wait(false);
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      self.done = true;
    };
    ASSERT_EQ(cudaLaunchHostFunc(static_cast<cudaStream_t>(stream.native()), body, &work), cudaSuccess);
  };
  const TimersSetTo log({.enabled = true});

  Work earlier;
  queue(earlier);
  Timer("off", {.enabled = false}).stop();  // It would never return if it waited.
  earlier.may_start = true;
  earlier.may_start.notify_all();
  Timer timer("on");
  EXPECT_TRUE(earlier.done);

  Work inside{true};
  queue(inside);
  EXPECT_GE(timer.stop(), 0.05);
  EXPECT_TRUE(inside.done);
}
#endif

}  // namespace
}  // namespace halftape
