#include "ascend/n2h.h"

#include "ascend/execution.h"
#include "ascend/policy.h"

namespace tilefold::ascend {
namespace {

constexpr int kProbeRule = 11;

// The rewrite pays only if L1 holds the whole kernel window for a tile of 1024 output positions by
// 16 output channels, one 32-byte block of input channels deep.
struct Probe {
  int64_t output_width;
  int64_t tile_rows;  // A bound on the rows that 1024 consecutive outputs touch.
  int64_t bytes;
};

// Rules 4 to 7 bound every factor, so nothing overflows.
Probe probe_of(const Work& work) {
  constexpr int64_t kPositions = 1024;
  const auto& convolution = std::get<Convolution>(work.kind);
  const int64_t width = work.result_size[2];
  const bool divides = kPositions % width == 0 || width % kPositions == 0;
  const int64_t rows = divides ? ceil_divide(kPositions, width) : kPositions / width + 2;
  return {width, rows,
          lesser(work.batch, rows) * work.source_size[2] * convolution.stride[2] * 32 +
              convolution.kernel[2] * 32 * 16};
}

template <class... Values>
BrokenRule broken(int number, fmt::format_string<Values...> reason, Values&&... values) {
  return {number, fmt::format(reason, std::forward<Values>(values)...)};
}

std::optional<BrokenRule> first_broken_shape_rule(const Work& work) {
  const auto& convolution = std::get<Convolution>(work.kind);
  const auto [depth, height, width] = work.source_size;
  const Sizes& stride = convolution.stride;
  const Sizes& kernel = convolution.kernel;
  const int64_t channels = work.result_channels;
  if (stride[0] != 1 || stride[1] != 1 || stride[2] > 63) {
    return broken(4, "the stride is {}x{}x{}; it must be 1 in depth and height, and at most 63",
                  stride[0], stride[1], stride[2]);
  }
  if (convolution.pad_before != Sizes{} || convolution.pad_after != Sizes{} ||
      convolution.dilation != Sizes{1, 1, 1} ||
      convolution.output_padding[0] + convolution.output_padding[1] > 0) {
    return broken(5, "there must be no padding and no dilation");
  }
  if (work.batch < 1500 || work.batch > 4096) {
    return broken(6, "the batch, {}, is not from 1500 to 4096", work.batch);
  }
  if (depth * height > 1 || kernel[0] * kernel[1] > 1 || width > 64 || kernel[2] > 10) {
    return broken(7, "input {}x{}x{} and kernel {}x{}x{} must be single rows of at most 64 and 10",
                  depth, height, width, kernel[0], kernel[1], kernel[2]);
  }
  if (work.source_channels > 128 || channels > 128) {
    return broken(8, "{} input and {} output channels must both be at most 128",
                  work.source_channels, channels);
  }
  if (width >= 60 && ((channels < width && width < 2 * channels) ||
                      (width < channels && 2 * channels < 3 * width))) {
    return broken(9, "the width, {}, is at least 60 and close to the {} output channels", width,
                  channels);
  }
  if (width >= 40 && width < 60 && width > channels &&
      (width < 2 * channels || 2 * width >= 7 * channels)) {
    return broken(10,
                  "the width, {}, is from 40 to 59, and 1 to 2, or at least 3.5, times the {} "
                  "output channels",
                  width, channels);
  }
  return std::nullopt;
}

std::vector<Fact> describe(const Work& work, bool rewritten,
                           const std::optional<BrokenRule>& rule) {
  std::vector<Fact> facts{{"n2h", rewritten}};
  if (rule) facts.push_back({"refused_by_rule", int64_t{rule->number}});
  if (!rule || rule->number == kProbeRule) {
    const Probe probe = probe_of(work);
    facts.insert(facts.end(), {{"out_w", probe.output_width},
                               {"cal_ho", probe.tile_rows},
                               {"required_l1_bytes", probe.bytes}});
  }
  return facts;
}

Admission admit_n2h(const Request& request) {
  const auto rule = first_broken_rule(request.work, request.work.dtype, request.platform);
  if (rule) return decline("rule {}: {}", rule->number, rule->reason);
  return run_routed(request, "n2h", describe(request.work, true, rule));
}

Admission admit_ordinary(const Request& request) {
  const auto rule = first_broken_rule(request.work, request.work.dtype, request.platform);
  return run_routed(request, "phases", describe(request.work, false, rule));
}

constexpr Template kN2hTemplates[] = {{"n2h", admit_n2h}, {"ordinary", admit_ordinary}};

}  // namespace

std::optional<BrokenRule> first_broken_rule(const Work& work, DType weight_dtype,
                                            const Platform& platform) {
  if (platform.figure("arch") != Fact::Value("3510")) {
    return broken(1, "the architecture is not the Ascend 950's, 3510");
  }
  if (const int64_t groups = std::get<Convolution>(work.kind).groups; groups != 1) {
    return broken(2, "groups must be 1, got {}", groups);
  }
  if (weight_dtype != work.dtype || !is_profile_type(work.dtype)) {
    return broken(3, "input and weight are {} and {}, not both float32, float16 or bfloat16",
                  name_of(work.dtype), name_of(weight_dtype));
  }
  if (auto rule = first_broken_shape_rule(work)) return rule;
  const int64_t l1_bytes = integer_figure(platform, "l1_bytes");
  if (const int64_t bytes = probe_of(work).bytes; bytes > l1_bytes) {
    return broken(kProbeRule, "the probe needs {} bytes of L1, whose size is {}", bytes,
                  l1_bytes > 0 ? std::to_string(l1_bytes) : "unknown or 0");
  }
  return std::nullopt;
}

std::span<const Template> conv_transpose_templates() { return kN2hTemplates; }

}  // namespace tilefold::ascend
