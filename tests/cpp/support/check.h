// Running a plan or a bare kernel on guarded tensors, and holding it to the reference.
//
//   EXPECT_TRUE(check(make_plan(problem)));
//
//   Example example(problem, {.values = Values::special});  // The reference runs once...
//   for (const Plan& plan : plans) EXPECT_TRUE(example.check(plan));  // ...for all of these.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plan/kernel.h"
#include "support/notation.h"
#include "support/numbers.h"
#include "support/reference.h"
#include "support/tensor.h"
#include "tilefold/tilefold.h"

namespace tilefold::test {

enum class Values : std::uint8_t {
  random,    // Floats in [-1, 1); integers of any bits.
  positive,  // In [1, 2), so that a long sum's rounding errors do not cancel.
  ties,      // A few values, among them both zeros and -infinity for max pooling.
  special,   // Random, with some NaNs and infinities.
};

struct Trial {
  std::uint64_t seed = 1;
  Values values = Values::random;
  Arrangement source{};
  Arrangement result{};
  Arrangement others{};  // Indices, weight and bias.
  bool bias = true;
  // Whichever of these is not empty replaces the random data.
  Inputs given{};
};

// A valid problem with operands, and the reference's result for them.
class Example {
 public:
  explicit Example(const Problem& problem, const Trial& trial = {});

  // Each erases the result, runs, and verifies.
  ::testing::AssertionResult check(const Plan& plan, const RunOptions& options = {});
  ::testing::AssertionResult check(const Kernel& kernel, const RunOptions& options = {});

  // The same in steps, for a caller that runs in its own way.
  void erase();
  Operands operands() const;
  Buffers buffers() const;
  // Values are within the promised accuracy, copies and indices exact, and nothing else written.
  ::testing::AssertionResult verify() const;

  const Expected& expected() const { return expected_; }
  const Tensor& result() const { return *result_; }
  const std::optional<Tensor>& indices() const { return indices_; }

 private:
  bool matches(std::int64_t at, std::uint64_t bits) const;
  ::testing::AssertionResult failure() const;

  Problem problem_;
  std::string trial_;
  std::vector<std::uint64_t> source_bits_;  // Of the whole source.
  Expected expected_;
  std::optional<Tensor> source_, result_, indices_, weight_, bias_;
};

::testing::AssertionResult check(const Plan& plan, const Trial& trial = {},
                                 const RunOptions& options = {});
::testing::AssertionResult check(const Kernel& kernel, const Problem& problem,
                                 const Trial& trial = {}, const RunOptions& options = {});

// Throws if the plan has no such fact.
const Fact::Value& fact(const Plan& plan, std::string_view name);

}  // namespace tilefold::test
