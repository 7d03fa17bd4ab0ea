#include <halftape/tracking.h>
#include <halftape/train/trainer.h>

#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "io/crc32c.h"
#include "support/resources.h"
#include "support/tensors.h"

namespace halftape::tracking {
namespace {

struct Recorder : Sink {
  void write(std::int64_t step, const Metrics& metrics) override {
    for (const auto& [name, value] : metrics) steps[step][name] = value;
  }

  std::map<std::int64_t, std::map<std::string, double>> steps;
};

std::vector<nlohmann::json> records_of(const std::string& text) {
  std::vector<nlohmann::json> records;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) records.push_back(nlohmann::json::parse(line));
  return records;
}

TEST(Tracking, OnlyAnActiveRunOnRankZeroLogs) {
  const ScratchFolder folder;
  const auto recorder = std::make_shared<Recorder>();
  {
    const ScopedVariable rank("RANK", "1");
    const tracking::Run run({recorder, json_lines(folder / "a/log.jsonl"), tensorboard(folder / "b")});
    EXPECT_FALSE(run_exists());
    log(1, {{"x", 1}});
    EXPECT_TRUE(is_empty(folder.path()));
  }
  {
    const tracking::Run run({recorder});
    EXPECT_TRUE(run_exists());
    EXPECT_ERROR(const tracking::Run second({recorder}), "still active");
    log(2, {{"x", 1}});
  }
  EXPECT_FALSE(run_exists());
  log(3, {{"x", 1}});
  EXPECT_THAT(recorder->steps, ElementsAre(::testing::Key(2)));
}

TEST(Tracking, AFailingSinkDoesNotStopTheOthers) {
  const CapturedLog messages;
  const auto recorder = std::make_shared<Recorder>();
  const tracking::Run run({json_lines("/dev/full"), recorder});
  for (const int step : {1, 2}) log(step, {{"x", 1}});
  EXPECT_EQ(recorder->steps.size(), 2U);
  EXPECT_THAT(messages.lines, ElementsAre(HasSubstr("No space left")));
}

TEST(Tracking, JsonLinesStayValidAndAResumeDropsWhatItWillRepeat) {
  const ScratchFolder folder;
  const std::string path = folder.write("log.jsonl", "{\"step\":1}\n{\"step\":2}\n{\"step\":3}\n{\"ste");
  {
    const tracking::Run run({json_lines(path)}, {.resume_after = 2});
    log(3, {{"a \"name\"\n", 0.5}, {"norm", inf}});
  }
  const tracking::Run appending({json_lines(path)});
  log(1, {});
  const auto records = records_of(folder.read("log.jsonl"));
  ASSERT_EQ(records.size(), 4U);
  EXPECT_EQ(records[2].at("step"), 3);
  EXPECT_EQ(records[2].at("a \"name\"\n"), 0.5);
  EXPECT_TRUE(records[2].at("norm").is_null());
}

TEST(Tracking, AnEventHasTheBytesThatTensorBoardWrites) {
  const ScratchFolder folder;
  const tracking::Run run({tensorboard(folder.path())});
  log(300, {{"loss", 2.5}, {"lr", 0.125}});
  const std::filesystem::path file = *std::filesystem::directory_iterator(folder.path());
  EXPECT_THAT(file.filename().string(), ::testing::StartsWith("events.out.tfevents."));
  const std::string expected = contents_of(fixtures / "event.tfrecord");
  const std::string bytes = contents_of(file);
  EXPECT_THAT(bytes, HasSubstr("brain.Event:2"));

  // They differ in the time, and so in the last checksum.
  constexpr std::size_t time_offset = 13;
  const std::string ours = bytes.substr(bytes.size() - expected.size());
  const auto timeless = [](const std::string& record) {
    return record.substr(0, record.size() - 4).erase(time_offset, 8);
  };
  EXPECT_EQ(timeless(ours), timeless(expected));
  for (const std::string& record : {expected, ours}) {
    const std::uint32_t crc = io::crc32c(record.substr(12, record.size() - 16));
    EXPECT_EQ(record.substr(record.size() - 4),
              bytes_of<std::uint32_t>({((crc >> 15) | (crc << 17)) + 0xA282EAD8}));
  }
}

TEST(Tracking, EveryEventFileHasItsStartRecord) {
  const auto starts_at = [](std::optional<std::int64_t> resume_after, char step) {
    const ScratchFolder folder;
    const tracking::Run run({tensorboard(folder.path())}, {.resume_after = resume_after});
    const std::string bytes = contents_of(*std::filesystem::directory_iterator(folder.path()));
    // The fields step = `step` and session_log { status: START } of TensorBoard's event.proto.
    const std::string record = std::string{'\x10', step} + "\x3a\x02\x08\x01";
    int count = 0;
    for (std::size_t at = bytes.find(record); at != std::string::npos; at = bytes.find(record, at + 1))
      ++count;
    return count;
  };
  EXPECT_EQ(starts_at(std::nullopt, 0), 1);
  EXPECT_EQ(starts_at(7, 8), 2);
}

HT_DEVICE_SUITE(TrackingOn);

TEST_P(TrackingOn, ATrainerLogsEachStep) {
  const Tensor weight = parameter({1, 1});
  optim::SGD optimizer({weight}, {.lr = 0.5, .schedule = {.warmup_steps = 4}});
  train::Trainer trainer([&](const train::Batch& batch) { return sum(weight * batch.inputs); }, optimizer,
                         {.precision = DType::f16, .scaler = {.init_scale = 8}});
  const auto recorder = std::make_shared<Recorder>();
  const tracking::Run run({recorder});
  for (const float x : {3.0f, inf, 3.0f}) trainer.step({{data({x, 4}), indices({0})}});
  auto& steps = recorder->steps;
  EXPECT_EQ(steps[1]["loss"], 7);
  EXPECT_EQ(steps[1]["grad_norm"], 5);
  EXPECT_THAT((std::array{steps[1]["lr"], steps[2]["lr"], steps[3]["lr"]}), ElementsAre(0.125, 0.25, 0.25));
  EXPECT_THAT((std::array{steps[2]["skipped"], steps[2]["loss_scale"], steps[3]["loss_scale"]}),
              ElementsAre(1, 8, 4));
  EXPECT_GT(steps[3]["tokens_per_s"], 0);
  EXPECT_EQ(steps[3]["peak_bytes"], memory_stats(device()).peak_bytes);
}

}  // namespace
}  // namespace halftape::tracking
