#include "support/resources.h"
#include "support/tensors.h"

namespace halftape {
namespace {

TEST(Device, ParsesNamesAndRefusesOthers) {
  EXPECT_EQ(Device::parse("CPU"), Device::cpu());
  EXPECT_EQ(Device::parse("cuda"), Device::cuda(0));
  EXPECT_EQ(Device::parse("Cuda:3"), Device::cuda(3));
  EXPECT_EQ(Device::parse("auto"), cuda_device_count() > 0 ? Device::cuda() : Device::cpu());
  for (const char* text : {"gpu", "cuda:", "cuda:1x", ""})
    EXPECT_ERROR(Device::parse(text), "expected auto, cpu");
  EXPECT_ERROR(Device::parse("cuda:-1"), "from 0 to 15");
  EXPECT_ERROR(zeros({1}, {.device = Device::cuda(15)}), "cuda:15 is not available");
}

TEST(OldGpu, IsPassedOverWithOneWarning) {
  const CapturedLog log;
  if (cuda_device_count() == 0 ||
      error_of([] { device_properties(Device::cuda()); }).find("7.5") == std::string::npos)
    GTEST_SKIP() << "it needs a GPU that is too old";
  EXPECT_EQ(Device::parse("auto"), Device::cpu());
  EXPECT_EQ(default_device(), Device::cpu());
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr("the default device is the CPU")));
}

HT_CUDA_SUITE(Streams);

TEST_P(Streams, GuardsNestAndWrap) {
  const Stream side = Stream::create(device());
  const Stream borrowed = Stream::borrow(device(), side.native());
  EXPECT_EQ(on_stream(borrowed, [] { return current_stream(device()); })(), side);
  EXPECT_EQ(current_stream(device()), Stream(device()));
}

TEST_P(Streams, MemoryIsNotReusedWhileAnotherStreamReadsIt) {
  const ScriptedMemory memory(device(), true);
  const Stream side = Stream::create(device());
  Tensor source = ones({4096}, on());
  const void* address = source.data_ptr();
  side.wait(current_stream(device()));
  const Tensor copy = on_stream(side, [&] {
    Tensor delay = ones({512, 512}, on());
    for (int i = 0; i < 4; ++i) delay = matmul(delay, delay) / 512;
    return source * 2;
  })();
  source = {};
  const Tensor overwritten = full({4096}, 7.0, on());
  EXPECT_EQ(overwritten.data_ptr(), address);
  EXPECT_THAT(values_of(overwritten), Each(7));
  side.synchronize();
  EXPECT_THAT(values_of(copy), Each(2));
}

TEST_P(Streams, BackwardFollowsTheForwardsStream) {
  const Stream side = Stream::create(device());
  const Tensor x = parameter({1, 2, 3});
  side.wait(current_stream(device()));
  const Tensor loss =
      on_stream(side, [&] { return sum(checkpoint([](const Tensor& t) { return pow(t * t, 2); }, x)); })();
  loss.backward();
  EXPECT_EQ(current_stream(device()), Stream(device()));
  EXPECT_THAT(values_of(x.grad()), ElementsAre(4, 32, 108));
}

}  // namespace
}  // namespace halftape
