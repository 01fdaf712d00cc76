#include "ascend/profile.h"

#include <bit>

#include "ops/messages.h"

namespace tilefold::ascend {
namespace {

struct Figure {
  const char* name;
  int64_t usual;
  int64_t least;
  int64_t most;
  bool power_of_two;
};

// A register holds at least 4 elements and a block at least one, so no rule divides by 0.
constexpr Figure kFigures[] = {
    {"vector_cores", 64, 1, 65536, false},
    {"ub_bytes", 245760, 0, int64_t{1} << 30, false},
    {"vector_register_bytes", 256, 16, 65536, true},
    {"block_bytes", 32, 4, 65536, true},
};

void check(const Figure& figure, const Fact::Value& value) {
  const auto* number = std::get_if<int64_t>(&value);
  if (number != nullptr && *number >= figure.least && *number <= figure.most &&
      (!figure.power_of_two || std::has_single_bit(static_cast<std::uint64_t>(*number)))) {
    return;
  }
  fail("platform", "{} must be {}from {} to {}, got {}", figure.name,
       figure.power_of_two ? "a power of two " : "", figure.least, figure.most,
       number != nullptr ? std::to_string(*number) : "none");
}

}  // namespace

std::vector<Fact> figures(const std::vector<Fact>& overrides) {
  std::vector<Fact> all{{"arch", "3510"}};
  for (const Figure& figure : kFigures) {
    if (const Fact::Value* given = find_override(overrides, figure.name)) check(figure, *given);
    all.push_back({figure.name, figure.usual});
  }
  all.push_back({"l1_bytes", int64_t{524288}});
  return all;
}

Profile Profile::of(const Request& request) {
  return {.cores = integer_figure(request.platform, "vector_cores"),
          .ub_bytes = integer_figure(request.platform, "ub_bytes"),
          .register_bytes = integer_figure(request.platform, "vector_register_bytes"),
          .block_bytes = integer_figure(request.platform, "block_bytes"),
          .element_bytes = size_of(request.work.dtype)};
}

Images Images::of(const Work& work) {
  const bool forward = work.direction == Direction::forward;
  const Sizes& input = forward ? work.source_size : work.result_size;
  const Sizes& output = forward ? work.result_size : work.source_size;
  return {work.batch, work.source_channels, input[1], input[2], output[1], output[2]};
}

void describe_cores(const Profile& profile, Count cores, std::vector<Fact>& facts) {
  facts.push_back({"cores", whole(cores)});
  facts.push_back({"core_use", rate(cores, profile.cores)});
}

Fact index_bits(bool wide) { return {"index_bits", int64_t{wide ? 64 : 32}}; }

}  // namespace tilefold::ascend
