// A plan's tables on a simulated device, whose streams run late and in any order.

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "cuda/kept_tables.h"
#include "support/numbers.h"

namespace tilefold::test {
namespace {

using cuda::KeptTables;

constexpr int64_t kBytes = 100;

std::uint64_t new_id() {
  static std::uint64_t last = 0;
  return ++last;
}

// Tables are one byte of the host's here, which holds how far they have come on the device.
constexpr std::byte kRequested{0}, kAllocated{1}, kFilled{2}, kFreed{3};

struct Context {
  std::uint64_t id = new_id();
  std::deque<std::byte> tables;
  // For each event, whether the stream has come to its latest recording.
  std::map<void*, std::shared_ptr<bool>> events;
  std::deque<char> event_names;
  bool has_memory = true;
  int allocations = 0;
  int frees = 0;
  int fills = 0;
  int runs = 0;
};

class LateStream final : public cuda::Stream {
 public:
  explicit LateStream(Context& context) : context_(context) {}

  std::uint64_t context_id() const override { return context_.id; }
  std::uint64_t id() const override { return id_; }

  std::byte* allocate(int64_t bytes) const override {
    EXPECT_EQ(bytes, kBytes);
    ++context_.allocations;
    if (!context_.has_memory) return nullptr;
    std::byte* memory = &context_.tables.emplace_back(kRequested);
    queue_change(memory, kRequested, kAllocated);
    return memory;
  }
  void free(std::byte* memory) const noexcept override {
    ++context_.frees;
    queue_.emplace_back([memory] {
      EXPECT_TRUE(*memory == kAllocated || *memory == kFilled);
      *memory = kFreed;
      return true;
    });
  }

  Event new_event() const override {
    Event event = &context_.event_names.emplace_back();
    context_.events[event] = std::make_shared<bool>(true);
    return event;
  }
  void destroy(Event event) const noexcept override { EXPECT_EQ(context_.events.erase(event), 1); }
  void record(Event event) const override {
    const auto passed = context_.events.at(event) = std::make_shared<bool>(false);
    queue_.emplace_back([passed] { return *passed = true; });
  }
  void queue_behind(Event event) const override {
    queue_.emplace_back([passed = context_.events.at(event)] { return *passed; });
  }
  bool has_passed(Event event) const noexcept override { return *context_.events[event]; }

  bool run(KeptTables& tables) const {
    return tables.use(
        *this, [&](std::byte* memory) { fill(memory); }, [&](std::byte* memory) { read(memory); });
  }
  void fill(std::byte* memory) const {
    ++context_.fills;
    queue_change(memory, kAllocated, kFilled);
  }
  void read(std::byte* memory) const {
    ++context_.runs;
    queue_change(memory, kFilled, kFilled);
  }

  // The device takes this stream's next step, unless that waits for an event.
  bool step() {
    if (queue_.empty() || !queue_.front()()) return false;
    queue_.pop_front();
    return true;
  }
  bool finish() {
    while (step()) {
    }
    return queue_.empty();
  }

 private:
  void queue_change(std::byte* memory, std::byte from, std::byte to) const {
    queue_.emplace_back([=] {
      EXPECT_EQ(std::exchange(*memory, to), from);
      return true;
    });
  }

  Context& context_;
  std::uint64_t id_ = new_id();
  mutable std::deque<std::function<bool()>> queue_;
};

// Another plan's first run, which frees what it can.
void run_a_new_plan(const LateStream& stream) {
  KeptTables tables(kBytes);
  EXPECT_TRUE(stream.run(tables));
}

TEST(KeptTables, AreFilledOnceOnEachDevice) {
  Context first;
  Context second;
  LateStream filling(first);
  LateStream other(first);
  LateStream elsewhere(second);
  KeptTables tables(kBytes);
  for (const LateStream* stream : {&filling, &other, &elsewhere, &filling, &other, &elsewhere}) {
    EXPECT_TRUE(stream->run(tables));
  }
  EXPECT_FALSE(other.finish());
  for (LateStream* stream : {&filling, &other, &elsewhere}) EXPECT_TRUE(stream->finish());
  for (const Context* context : {&first, &second}) {
    EXPECT_EQ(context->allocations, 1);
    EXPECT_EQ(context->fills, 1);
  }
  EXPECT_EQ(first.runs, 4);
}

TEST(KeptTables, OutliveTheirPlanUntilItsKernelsAreDone) {
  Context context;
  Context other_context;
  LateStream slow(context);
  LateStream fast(context);
  run_a_new_plan(slow);
  run_a_new_plan(fast);
  EXPECT_TRUE(fast.finish());
  EXPECT_EQ(context.frees, 0);
  EXPECT_TRUE(slow.finish());
  run_a_new_plan(LateStream(other_context));
  EXPECT_EQ(context.frees + other_context.frees, 0);
  run_a_new_plan(fast);
  EXPECT_EQ(context.frees, 2);
}

TEST(KeptTables, DoNotPileUpWithNewPlansOrNewStreams) {
  Context context;
  LateStream stream(context);
  for (int plan = 0; plan < 100; ++plan) run_a_new_plan(stream);
  EXPECT_EQ(context.frees, 99);
  EXPECT_TRUE(stream.finish());

  KeptTables tables(kBytes);
  for (int round = 0; round < 100; ++round) {
    LateStream brief(context);
    brief.run(tables);
    EXPECT_TRUE(brief.finish());
  }
  EXPECT_EQ(context.events.size(), 2);
}

TEST(KeptTables, AskOnlyOnceForMemoryThatIsNotThere) {
  Context context;
  context.has_memory = false;
  const LateStream stream(context);
  KeptTables tables(kBytes);
  EXPECT_FALSE(stream.run(tables));
  EXPECT_FALSE(stream.run(tables));
  EXPECT_EQ(context.allocations, 1);
  EXPECT_EQ(context.fills + context.runs, 0);
}

TEST(KeptTables, SurviveLaunchesThatFail) {
  Context context;
  LateStream failing(context);
  LateStream other(context);
  const auto fail = [](std::byte* /*memory*/) { throw std::runtime_error("no launch"); };
  const auto read_and_fail = [&](std::byte* memory) {
    failing.read(memory);
    fail(memory);
  };
  {
    KeptTables tables(kBytes);
    EXPECT_THROW(tables.use(failing, fail, read_and_fail), std::runtime_error);
    EXPECT_TRUE(other.run(tables));
    EXPECT_EQ(context.fills, 1);
    EXPECT_TRUE(other.finish());
    EXPECT_TRUE(failing.finish());
    EXPECT_THROW(tables.use(failing, fail, read_and_fail), std::runtime_error);
  }
  run_a_new_plan(other);
  EXPECT_TRUE(other.finish());
  EXPECT_EQ(context.frees, 1);  // Not those that the failed run has yet to read.
  EXPECT_TRUE(failing.finish());
}

TEST(KeptTables, AreNeverReadUnfilledOrFreedInAnyOrderOfStreams) {
  Random random(8);
  Context context;
  std::deque<LateStream> streams;
  for (int stream = 0; stream < 4; ++stream) streams.emplace_back(context);
  std::vector<std::unique_ptr<KeptTables>> plans(3);
  for (int round = 0; round < 20'000; ++round) {
    LateStream& stream = streams[random.bits() % streams.size()];
    auto& plan = plans[random.bits() % plans.size()];
    if (plan == nullptr || random.one_in(30)) plan = std::make_unique<KeptTables>(kBytes);
    if (random.one_in(4)) {
      EXPECT_TRUE(stream.run(*plan));
    } else {
      stream.step();
    }
  }
  plans.clear();
  while (std::ranges::any_of(streams, &LateStream::step)) {
  }
  for (LateStream& stream : streams) EXPECT_TRUE(stream.finish());
  run_a_new_plan(streams[0]);
  EXPECT_GT(context.frees, 100);
  EXPECT_EQ(context.frees, context.allocations - 1);
  EXPECT_EQ(context.events.size(), 2);
}

}  // namespace
}  // namespace tilefold::test
