// The Ascend 950 profile's rules for average pooling and nearest resize.

#include <gtest/gtest.h>

#include <set>

#include "ascend_support.h"
#include "support/problems.h"

namespace tilefold::test {
namespace {

constexpr Layout kFirst = Layout::channels_first;
constexpr Layout kLast = Layout::channels_last;

// The default platform, but for UB.
struct Route {
  const char* template_name;
  Problem problem;
  int64_t ub_bytes = 245760;
};

void expect_routes(std::initializer_list<Route> routes) {
  for (const Route& route : routes) {
    const Plan plan = make_plan(route.problem, profile(64, route.ub_bytes));
    EXPECT_EQ(plan.template_name(), route.template_name) << notation(route.problem) << "\n"
                                                         << plan.explain();
  }
}

Problem pool(const Shape& shape, const AvgPool& options, Layout layout = kFirst,
             DType dtype = DType::float32) {
  return {options, shape, dtype, layout};
}

Problem resize(const Shape& shape, int64_t height, int64_t width, Layout layout = kFirst,
               Interpolate options = {}) {
  options.size = {height, width};
  return {options, shape, DType::float32, layout};
}

TEST(AscendAvgPool, SmallTurnsAtEachThreshold) {
  expect_routes({
      // An output for each core.
      {"small", pool({1, 64, 2, 2}, {2})},
      {"big", pool({1, 63, 2, 2}, {2})},
      {"small", pool({1, 64, 2, 2}, {2}, kLast)},
      {"big", pool({1, 63, 2, 2}, {2}, kLast)},
      // Strides that skip inputs.
      {"small", pool({1, 64, 8, 8}, {2, {3, 2}})},
      {"simt", pool({1, 64, 8, 8}, {2, {4, 2}})},
      {"small", pool({1, 64, 2, 8}, {2, {4, 2}})},
      {"small", pool({1, 64, 2, 400}, {2, {2, 128}})},
      {"simt", pool({1, 64, 2, 400}, {2, {2, 129}})},
      {"small", pool({1, 64, 1, 400}, {{1, 100}, {1, 199}})},
      {"big", pool({1, 64, 1, 400}, {{1, 100}, {1, 200}})},
      {"small", pool({8, 4, 8, 16}, {2, {2, 3}}, kLast)},
      {"simt", pool({8, 4, 8, 16}, {2, {2, 4}}, kLast)},
      {"small", pool({8, 4, 16, 8}, {2, {3, 2}}, kLast)},
      {"simt", pool({8, 4, 16, 8}, {2, {4, 2}}, kLast)},
  });
}

TEST(AscendAvgPool, HeavyOverlapTurnsAtEachThreshold) {
  constexpr int64_t kRoomy = 1 << 24;
  expect_routes({
      {"big", pool({1, 64, 80, 80}, {60, {2, 30}}), kRoomy},
      {"small", pool({1, 63, 80, 80}, {60, {2, 30}}), kRoomy},
      {"small", pool({1, 64, 80, 80}, {{61, 59}, {2, 30}}), kRoomy},
      {"big", pool({1, 64, 80, 80}, {70, {2, 30}}), kRoomy},
      {"small", pool({1, 64, 180, 80}, {{169, 29}, {2, 30}}), kRoomy},
      {"big", pool({1, 64, 80, 80}, {60, {1, 58}}), kRoomy},
      {"small", pool({1, 64, 80, 80}, {60, {1, 57}}), kRoomy},
      {"big", pool({1, 64, 80, 80}, {60, {1, 64}}), kRoomy},
      {"small", pool({1, 64, 80, 80}, {60, {1, 65}}), kRoomy},
      {"small", pool({1, 64, 80, 80}, {{59, 62}, {2, 30}}), kRoomy},
      {"big", pool({1, 64, 80, 80}, {{62, 60}, {30, 2}}), kRoomy},
      {"small", pool({1, 64, 80, 80}, {{62, 59}, {30, 2}}), kRoomy},
  });
}

TEST(AscendAvgPool, FittingTurnsAtTheLastByte) {
  const AvgPool padded{.kernel_size = 3, .stride = 1, .padding = 1};
  const AvgPool real_taps{.kernel_size = 3, .stride = 1, .padding = 1, .count_include_pad = false};
  // A template, a problem, and the least UB: 512, the offsets, the divisors and the tile.
  const Route rows[] = {
      {"small", pool({1, 8, 64, 128}, {2}), 512 + 256 + 4 * 2 * (128 + 32)},
      {"small", pool({1, 8, 64, 256}, {2}, kFirst, DType::float16),
       512 + 256 + 2 * 2 * (256 + 128)},
      {"small",
       pool({1, 8, 64, 256}, {.kernel_size = 2, .divisor_override = 3}, kFirst, DType::float16),
       512 + 256 + 2 * 2 * (256 + 64)},
      {"small_pad", pool({1, 8, 64, 64}, padded), 512 + 256 + 4 * (3 * 120 + 2 * 32)},
      {"small_pad_div", pool({1, 8, 64, 64}, real_taps),
       512 + 256 + 16384 + 4 * (3 * 120 + 2 * 32)},
      {"small_pad_div", pool({1, 8, 256, 256}, real_taps), 512 + 256 + 4 * (3 * 120 + 3 * 32)},
      {"small", pool({1, 3, 64, 64}, {2}, kLast), 512 + 4 * 2 * (2 * 32 + 16)},
      {"small", pool({1, 15, 64, 64}, {2}, kLast), 512 + 4 * 2 * (2 * 32 + 16)},
      {"small", pool({1, 17, 64, 64}, {2}, kLast), 512 + 4 * 2 * (4 * 24 + 24)},
      // On narrow outputs, the least tile has several rows.
      {"small", pool({1, 64, 31, 3}, {{16, 3}, 1}), 512 + 256 + 4 * 2 * (47 * 8 + 32)},
      {"small", pool({1, 64, 19, 20}, {{15, 14}, 1}), 512 + 1024 + 4 * 2 * (18 * 24 + 32)},
      {"small", pool({1, 64, 3, 11}, {1}), 512 + 256 + 4 * 2 * (2 * 16 + 24)},
  };
  for (const Route& row : rows) {
    expect_routes({row});
    const Plan plan = make_plan(row.problem, profile(64, row.ub_bytes - 1));
    EXPECT_NE(plan.template_name(), row.template_name) << plan.explain();
  }
}

TEST(AscendAvgPool, WholePlanesMayFitWhereTheLeastTileDoesNot) {
  // The least tile has 32 rows of outputs, 100 apart; 32 planes of one output take less.
  const Problem problem = pool({1, 64, 1, 1}, {1, {100, 1}});
  expect_routes(
      {{"small", problem, 512 + 256 + 4 * 32 * 32}, {"big", problem, 512 + 256 + 4 * 32 * 32 - 1}});
}

TEST(AscendAvgPool, BigTurnsAtEachThreshold) {
  // Without UB, `small` is out of the way.
  expect_routes({
      {"big", pool({1, 127, 2, 2}, {2}), 0},
      {"simt", pool({1, 128, 2, 2}, {2}), 0},
      {"big", pool({1, 128, 8, 8}, {8}), 0},
      {"simt", pool({1, 128, 7, 9}, {{7, 9}}), 0},
      {"big", pool({1, 8400, 8, 8}, {8}), 0},
      {"simt", pool({1, 8401, 8, 8}, {8}), 0},
      {"big", pool({1, 8401, 8, 8}, {8, 32}), 0},
      {"simt", pool({1, 8401, 8, 8}, {8, 31}), 0},
      {"big", pool({1, 8401, 1, 263}, {{1, 263}, 32}), 0},
      {"simt", pool({1, 8401, 1, 264}, {{1, 264}, 32}), 0},
      {"big", pool({1, 8401, 1, 5000}, {{1, 5000}, 1}), 0},
      {"simt", pool({1, 8401, 1, 4999}, {{1, 4999}, 1}), 0},
      {"big", pool({127, 15, 2, 2}, {2}, kLast), 0},
      {"simt", pool({128, 15, 2, 2}, {2}, kLast), 0},
      {"big", pool({9000, 16, 2, 2}, {2}, kLast), 0},
  });
  EXPECT_EQ(number(make_plan(pool({1, 63, 2, 2}, {2}), profile()), "cores"), 63);
}

TEST(AscendAvgPool, SimtIndicesWidenPast31Bits) {
  const auto bits = [](const Problem& problem) {
    return number(make_plan(problem, profile(64, 0)), "index_bits");
  };
  EXPECT_EQ(bits(pool({INT32_MAX, 1, 1, 1}, {1})), 32);
  EXPECT_EQ(bits(pool({1 << 30, 2, 1, 1}, {1})), 64);
  const AvgPool growing{.kernel_size = {1, 2}, .stride = 1, .padding = {0, 1}};
  EXPECT_EQ(bits(pool({1 << 29, 2, 1, 1}, growing)), 64);
  EXPECT_EQ(bits(pool({1 << 29, 2, 1, 1}, growing, kLast)), 32);
}

TEST(AscendAvgPool, PaddingAndTheDivisorChooseTheVariant) {
  for (const Layout layout : kLayouts) {
    const auto with = [&](const AvgPool& options) { return pool({1, 64, 9, 9}, options, layout); };
    expect_routes({
        {"small", with({.kernel_size = 3, .ceil_mode = true, .count_include_pad = false})},
        {"small", with({.kernel_size = 2})},
        {"small_pad_div", with({.kernel_size = 2, .ceil_mode = true})},
        {"small_pad", with({.kernel_size = 2, .ceil_mode = true, .divisor_override = -2})},
        {"small_pad", with({.kernel_size = 3, .padding = 1})},
        {"small_pad_div", with({.kernel_size = 3, .padding = 1, .count_include_pad = false})},
        // An override trims a lone window to the input.
        {"small_pad", with({.kernel_size = 11, .padding = 1})},
        {"small", with({.kernel_size = 11, .padding = 1, .divisor_override = 5})},
        {"small", {AdaptiveAvgPool{{1, 1}}, {1, 64, 9, 9}, DType::float32, layout}},
    });
  }
  const auto table = [](int64_t height, int64_t width) {
    const AvgPool options{.kernel_size = 3, .stride = 1, .padding = 1, .count_include_pad = false};
    return number(make_plan(pool({1, 8, height, width}, options), profile()),
                  "divisor_table_bytes");
  };
  EXPECT_EQ(table(3, 3), 1024);
  EXPECT_EQ(table(1, 257), 1056);
  EXPECT_EQ(table(128, 128), 65536);
  EXPECT_EQ(table(113, 145), 0);
}

TEST(AscendAvgPool, AllTemplatesAgreeOnTheDivisor) {
  std::set<std::pair<std::string, Layout>> negative;
  for (const Layout layout : kLayouts) {
    for (const int64_t divisor : {0, 3, -3}) {
      for (const int64_t padding : {0, 1}) {
        for (const bool pads_count : {false, true}) {
          const Problem problem = pool({1, 5, 10, 10},
                                       {.kernel_size = 3,
                                        .stride = 2,
                                        .padding = padding,
                                        .count_include_pad = pads_count,
                                        .divisor_override = divisor},
                                       layout);
          for (const Plan& plan :
               {make_plan(problem, profile()), make_plan(problem, profile(), "big"),
                make_plan(problem, profile(), "simt")}) {
            EXPECT_TRUE(check(plan));
            EXPECT_TRUE(text(plan, "tiling").starts_with("routing only"));
            if (divisor < 0) negative.emplace(plan.template_name(), layout);
          }
        }
      }
    }
  }
  EXPECT_EQ(negative.size(), 8U);
}

TEST(AscendNearest, RepeatTurnsAtEachThreshold) {
  expect_routes({
      {"repeat_split_nh", resize({63, 8, 63, 8}, 63, 128, kLast)},
      {"repeat_all_rows", resize({64, 8, 63, 8}, 63, 128, kLast)},
      {"repeat_all_rows", resize({63, 8, 64, 8}, 64, 128, kLast)},
      {"repeat_all_rows", resize({64, 8, 2, 8}, 4, 128, kLast), 64 * (8 + 256)},
      {"repeat_one_row", resize({64, 8, 2, 8}, 4, 128, kLast), 64 * (8 + 256) - 1},
      {"repeat_one_row", resize({64, 8, 2, 8}, 4, 128, kLast), 64 * (8 + 128)},
      {"simt_general", resize({64, 8, 2, 8}, 4, 128, kLast), 64 * (8 + 128) - 1},
      {"simt_general", resize({1, 8, 2, 7}, 4, 133, kLast)},
      {"simt_general", resize({1, 8, 2, 8}, 4, 120, kLast)},
      {"simt_general", resize({1, 8, 2, 8}, 4, 129, kLast)},
      {"simt_general", resize({1, 8, 2, 8}, 5, 128, kLast)},
      {"simt_general", resize({1, 8, 2, 128}, 4, 128, kLast)},
      {"simt_general", resize({1, 8, 2, 8}, 4, 128, kLast, {.align_corners = true})},
      {"simt_general", resize({1, 8, 2, 8}, 4, 128, kLast, {.half_pixel_centers = true})},
      {"repeat_split_nh", resize({1, 33, 2, 2}, 4, 4, kLast)},
      {"simt_general", resize({1, 31, 2, 2}, 4, 4, kLast)},
  });
}

TEST(AscendNearest, CopyTurnsAtEachThreshold) {
  // Half of UB is 30720 elements.
  expect_routes({
      {"copy_grouped", resize({1, 32, 4, 4}, 3, 3, kLast)},
      {"simt_general", resize({1, 31, 4, 4}, 3, 3, kLast)},
      {"copy_small_c", resize({1, 33, 4, 4}, 3, 3, kLast)},
      {"copy_grouped", resize({479, 64, 4, 4}, 3, 3, kLast)},
      {"copy_small_c", resize({480, 64, 4, 4}, 3, 3, kLast)},
      {"copy_grouped", resize({4800, 56, 4, 4}, 3, 3, kLast)},
      {"copy_small_c", resize({1, 30720, 4, 4}, 3, 3, kLast)},
      {"copy_big_c", resize({1, 30721, 4, 4}, 3, 3, kLast)},
  });
}

TEST(AscendNearest, GatherTurnsAtEachThreshold) {
  // Rows of 32 and 64 bytes: the tables take 608, and a plane 1280.
  const Problem small = resize({1, 64, 4, 8}, 8, 16);
  expect_routes({
      {"gather_all_hw", small, 608 + 1280},
      {"gather_cut_h", small, 608 + 1279},
      {"gather_cut_h", small, 448},
      {"simt_general", small, 447},
      {"gather_all_hw", resize({1, 64, 4, 8}, 4, 9)},
      {"simt_general", resize({1, 64, 4, 8}, 3, 9)},
      {"simt_general", resize({1, 64, 4, 8}, 5, 8)},
      {"gather_all_hw", resize({1, 64, 4, 8}, 16, 32)},
      {"simt_general", resize({1, 64, 4, 8}, 17, 32)},
      {"simt_general", resize({1, 64, 4, 8}, 16, 33)},
      {"simt_general", resize({1, 64, 1, 8}, 2, 9, kFirst, {.align_corners = true})},
      {"simt_general", {Interpolate{.scale_factor = 2}, {1, 64, 4, 8}}},
      {"gather_all_hw", resize({1, (int64_t{1} << 31) - 1, 1, 1}, 1, 2)},
      {"simt_broadcast", resize({1, UINT32_MAX / 3, 1, 1}, 1, 3)},
      {"simt_identity", resize({1, 64, 4, 8}, 4, 8)},
      // CANN reaches a band of no rows here.
      {"simt_general", resize({1, 64, 4, 8000}, 4, 8008)},
  });
  for (int64_t planes = 1; planes < 300; ++planes) {
    const bool busy = (planes >= 43 && planes <= 64) || planes >= 85;
    expect_routes({{busy ? "gather_all_hw" : "simt_general", resize({1, planes, 4, 8}, 8, 16)}});
  }
  for (const int64_t ub_bytes : {383, 384}) {
    const std::string why = make_plan(small, profile(64, ub_bytes)).explain();
    EXPECT_EQ(why.find("one row needs 384 bytes") != std::string::npos, ub_bytes == 383) << why;
  }
}

TEST(AscendNearest, SimtIndicesWidenAtEachThreshold) {
  const auto bits = [](const Problem& problem) {
    return number(make_plan(problem, profile()), "index_bits");
  };
  EXPECT_EQ(bits(resize({1, int64_t{UINT32_MAX} - 1, 1, 1}, 1, 1)), 32);
  EXPECT_EQ(bits(resize({1, UINT32_MAX, 1, 1}, 1, 1)), 64);
  EXPECT_EQ(bits(resize({1, 1, 1, 2}, 1, INT32_MAX)), 32);
  EXPECT_EQ(bits(resize({1, 1, 1, 2}, 1, int64_t{1} << 31)), 64);
}

Plan random_enlargement(int64_t side, int64_t most_planes, Random& random) {
  const Shape shape{random.between(1, 2), random.between(1, most_planes), random.between(1, side),
                    random.between(1, side)};
  const int64_t mode = random.between(0, 2);
  Problem problem = resize(shape, random.between(shape[2], 3 * shape[2]),
                           random.between(shape[3] + 1, 3 * shape[3]), kFirst,
                           {.align_corners = mode == 1, .half_pixel_centers = mode == 2});
  problem.dtype = random_profile_type(random);
  return make_plan(problem, random_profile(random));
}

TEST(AscendNearest, GatherTilesCoverTheResultAndFitTheirBuffers) {
  Random random(1);
  int whole = 0;
  int banded = 0;
  for (int round = 0; round < 2000; ++round) {
    const Plan plan = random_enlargement(random.pick({12, 100, 900}), 3000, random);
    if (!plan.template_name().starts_with("gather")) continue;
    SCOPED_TRACE(plan.explain());
    const Shape& in = plan.input_shape();
    const Shape& out = plan.output_shape();
    const int64_t per_core = number(plan, "planes_per_core");
    const int64_t last_core = number(plan, "last_core_planes");
    ASSERT_TRUE(covers(in[0] * in[1], number(plan, "cores"), per_core, last_core));
    ASSERT_LE(number(plan, "cores"), figure(plan, "vector_cores"));
    const Numbers tile = numbers(plan, "tile");
    ASSERT_EQ(tile[2], out[3]);
    if (plan.template_name() == "gather_all_hw") {
      ++whole;
      ASSERT_EQ(tile[1], out[2]);
      ASSERT_TRUE(
          covers(per_core, number(plan, "passes"), tile[0], number(plan, "planes_in_last_pass")));
      ASSERT_TRUE(covers(last_core, number(plan, "last_core_passes"), tile[0],
                         number(plan, "last_core_planes_in_last_pass")));
    } else {
      ++banded;
      ASSERT_TRUE(covers(out[2], number(plan, "bands"), tile[1], number(plan, "last_band_rows")));
    }
    const int64_t rows_read = widest_read((*make_work(plan.problem()).maps())[1], tile[1]);
    const int64_t table = number(plan, "offset_table_bytes");
    const int64_t input = number(plan, "input_buffer_bytes");
    const int64_t output = number(plan, "output_buffer_bytes");
    ASSERT_LE(tile[0] * rows_read * row_bytes(plan, in[3]), input);
    ASSERT_LE(tile[0] * tile[1] * row_bytes(plan, out[3]), output);
    ASSERT_LE(tile[1] * row_bytes(plan, out[3]), table);
    ASSERT_LE(table + 2 * (input + output), number(plan, "bytes"));
    ASSERT_LE(number(plan, "bytes"), figure(plan, "ub_bytes"));
  }
  EXPECT_GT(lesser(whole, banded), 300);
}

TEST(AscendNearest, GatherPlansRunTileByTile) {
  Random random(2);
  std::set<std::string> templates;
  for (int round = 0; round < 60; ++round) {
    const Problem problem = random_enlargement(14, 30, random).problem();
    const Plan plan = make_plan(problem, profile(random.between(1, 9), random.pick({2000, 20000})));
    if (!plan.template_name().starts_with("gather")) continue;
    ASSERT_TRUE(check(plan, random_trial(problem, random)));
    templates.insert(plan.template_name());
    if (!has_vector_kernels()) continue;
    ASSERT_EQ(text(plan, "cpu_template"), plan.template_name()) << plan.explain();
    ASSERT_EQ(text(plan, "tiling"), "runs as planned");
  }
  EXPECT_EQ(templates.size(), 2U);
}

TEST(AscendNearest, EachCoreEndsInItsOwnShortPass) {
  Random random(4);
  for (const Shape& shape : {Shape{2, 7, 4, 8}, Shape{14, 1, 4, 8}, Shape{14, 4, 8}}) {
    const Plan plan = make_plan(resize(shape, 8, 16), profile(3, 608 + 3 * 1280));
    ASSERT_EQ(number(plan, "planes_per_pass"), 3);
    ASSERT_EQ(number(plan, "planes_in_last_pass"), 2);
    ASSERT_EQ(number(plan, "last_core_planes_in_last_pass"), 1);
    for (int round = 0; round < 20; ++round) {
      ASSERT_TRUE(check(plan, random_trial(plan.problem(), random)));
    }
  }
}

TEST(AscendNearest, EveryRoutedScheduleRuns) {
  const Route routes[] = {
      {"repeat_split_nh", resize({1, 33, 2, 2}, 4, 4, kLast)},
      {"repeat_all_rows", resize({64, 33, 2, 2}, 4, 4, kLast)},
      {"repeat_one_row", resize({64, 33, 2, 2}, 4, 4, kLast), 2000},
      {"copy_grouped", resize({1, 32, 4, 4}, 3, 3, kLast)},
      {"copy_small_c", resize({1, 33, 4, 4}, 3, 3, kLast)},
      {"copy_big_c", resize({1, 33, 4, 4}, 3, 3, kLast), 256},
      {"simt_identity", resize({1, 3, 4, 4}, 4, 4)},
      {"simt_broadcast", resize({1, 3, 1, 1}, 4, 4)},
      {"simt_general", resize({1, 3, 5, 5}, 4, 4)},
  };
  for (const Route& route : routes) {
    const Plan plan = make_plan(route.problem, profile(64, route.ub_bytes));
    EXPECT_EQ(plan.template_name(), route.template_name);
    EXPECT_TRUE(check(plan));
    EXPECT_TRUE(text(plan, "tiling").starts_with("routing only"));
    const bool by_pixels = route.problem.layout == kLast && has_vector_kernels();
    EXPECT_EQ(text(plan, "cpu_template"), by_pixels ? "channels_last" : "simt");
  }
}

TEST(Ascend, AnyCallGivesTheReferenceResultOrSaysThatItIsNotDescribed) {
  Random random(3);
  int ran = 0;
  for (int round = 0; round < 1600; ++round) {
    const Problem problem = random_problem(static_cast<Family>(round % 8), random);
    try {
      ASSERT_TRUE(check(make_plan(problem, random_profile(random)), random_trial(problem, random)));
      ++ran;
    } catch (const std::invalid_argument& error) {
      ASSERT_NE(std::string(error.what()).find("profile does not describe"), std::string::npos)
          << error.what();
    }
  }
  EXPECT_GT(ran, 250);
}

}  // namespace
}  // namespace tilefold::test
