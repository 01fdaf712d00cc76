// The Ascend 950 profile's rules for the backward pass of adaptive average pooling.

#include <gtest/gtest.h>

#include <map>
#include <tuple>

#include "ascend_support.h"

namespace tilefold::test {
namespace {

struct Gradient {
  int64_t planes;
  int64_t height;
  int64_t width;
  int64_t out_height;
  int64_t out_width;
  DType dtype = DType::float32;

  Plan plan(const Platform& platform = profile()) const {
    return make_plan({.op = AdaptiveAvgPool{{out_height, out_width}},
                      .input_shape = {1, planes, height, width},
                      .dtype = dtype,
                      .direction = Direction::backward},
                     platform);
  }
};

// The tile searches as CANN runs them, one size after another and with nothing pruned.
class PlainSearch {
 public:
  struct Answer {
    std::string stage;
    Numbers tile;
  };

  PlainSearch(const Gradient& shape, const Plan& plan)
      : shape_(shape),
        small_(plan.template_name() == "small_window"),
        cores_(figure(plan, "vector_cores")),
        usable_(figure(plan, "ub_bytes") - (small_ ? 4608 : 4096)),
        block_(figure(plan, "block_bytes")),
        element_(size_of(shape.dtype)),
        lanes_(figure(plan, "vector_register_bytes") / element_),
        full_(greater(16, figure(plan, "vector_register_bytes") / 4)) {}

  Answer answer() const { return small_ ? small_window() : big_window(); }

  int64_t bytes(int64_t planes, int64_t rows, int64_t columns) const {
    const int64_t loaded = planes * loaded_rows(rows);
    if (!small_) {
      return 2 * (round_up(element_ * loaded * loaded_columns(columns), block_) +
                  4 * planes * rows * padded(columns));
    }
    const int64_t in = loaded * padded(loaded_columns(columns));
    const int64_t out = planes * round_up(rows * padded(columns), 16);
    return 2 * (round_up(element_ * in, block_) + round_up(4 * greater(in, out), block_) +
                round_up(4 * out, block_));
  }

 private:
  int64_t padded(int64_t elements) const { return round_up(elements, block_ / element_); }
  int64_t loaded_rows(int64_t rows) const {
    return ceil_divide(rows * shape_.out_height, shape_.height) + 1;
  }
  int64_t loaded_columns(int64_t columns) const {
    return ceil_divide(columns * shape_.out_width, shape_.width) + 1;
  }
  int64_t tiles(int64_t planes, int64_t rows, int64_t columns) const {
    return ceil_divide(shape_.planes, planes) * ceil_divide(shape_.height, rows) *
           ceil_divide(shape_.width, columns);
  }
  bool good(int64_t planes, int64_t rows, int64_t columns) const {
    return bytes(planes, rows, columns) <= usable_ && tiles(planes, rows, columns) >= cores_;
  }

  // The cost times 20 times the number of pieces of the planes, which is whole.
  int64_t scaled_cost(int64_t planes, int64_t rows, int64_t columns) const {
    const int64_t groups = ceil_divide(shape_.planes, planes);
    const int64_t padding = groups * planes - shape_.planes;
    const int64_t count = tiles(planes, rows, columns);
    const int64_t rounds = ceil_divide(count, cores_);
    const int64_t work = bytes(planes, rows, columns) / 2 +
                         (element_ + 4) * planes * loaded_rows(rows) * loaded_columns(columns) +
                         8 * planes * rows * columns + 64 * block_;
    const bool widens = shape_.out_width > shape_.width;
    const int64_t one = 20 * groups;
    int64_t cost = one * (rounds * work + 4 * padding * shape_.height * shape_.width);
    if (groups > 1 && planes - padding < full_) {
      cost += (groups >= 8 && widens ? 20 : one) * rounds * work;
    }
    cost += one * (planes % full_) * rounds * (widens ? 1024 : 2048);
    if (shape_.out_width >= 3 * shape_.width) {
      cost += one / 4 * count * planes * round_up(rows * padded(columns), 16);
    }
    cost += 3 * groups * (cores_ - ceil_divide(count, rounds)) * work;
    if (rows == 1 && shape_.height > 1) cost += one * rounds * work;
    return cost;
  }

  Numbers cheapest() const {
    if (shape_.height * shape_.width > 200000) return {};
    const int64_t most =
        greater(full_, lesser(256, greater(round_up(shape_.planes, 16), 2 * lanes_)));
    const auto rank = [&](const Numbers& tile, const Numbers& rival) {
      return std::tuple(
          __int128{scaled_cost(tile[0], tile[1], tile[2])} * ceil_divide(shape_.planes, rival[0]),
          tiles(tile[0], tile[1], tile[2]), -tile[1] * tile[2], round_up(shape_.planes, tile[0]));
    };
    Numbers best;
    for (int64_t planes = full_; planes <= most; planes += 16) {
      for (int64_t rows = 1; rows <= shape_.height; ++rows) {
        for (int64_t columns = 1; columns <= shape_.width; ++columns) {
          if (!good(planes, rows, columns)) continue;
          const Numbers tile{planes, rows, columns};
          if (best.empty() || rank(tile, best) < rank(best, tile)) best = tile;
        }
      }
    }
    return best;
  }

  Answer small_window() const {
    const auto [planes, height, width, out_height, out_width, dtype] = shape_;
    if (good(lanes_, height, width)) return {"whole_planes", {lanes_, height, width}};
    if (const Numbers tile = cheapest(); !tile.empty()) return {"cost_search", tile};
    int64_t rows = height;
    int64_t columns = width;
    while (!good(lanes_, rows, columns)) {
      if (rows > ceil_divide(height, out_height)) {
        rows -= ceil_divide(height, out_height);
      } else if (columns > ceil_divide(width, out_width)) {
        columns -= ceil_divide(width, out_width);
      } else {
        return shrinking_split();
      }
    }
    return {"coarse_fallback", {lanes_, rows, columns}};
  }

  Answer shrinking_split() const {
    int64_t rows = shape_.height;
    int64_t columns = shape_.width;
    while (!good(lanes_, rows, columns) && rows * columns > 1) {
      const int64_t length = rows > 1 ? shape_.height : shape_.width;
      int64_t& size = rows > 1 ? rows : columns;
      size = greater(1, lesser(size - 1, ceil_divide(length, ceil_divide(length, size) + 1)));
    }
    return {"shrinking_split", {lanes_, rows, columns}};
  }

  Answer big_window() const {
    const auto [planes, height, width, out_height, out_width, dtype] = shape_;
    const int64_t share = ceil_divide(planes, cores_);
    if (good(share, height, width)) return {"equal_shares", {share, height, width}};
    for (int64_t count = planes; count > 0; --count) {
      if (good(count, height, width)) return {"whole_planes", {count, height, width}};
    }
    for (int64_t down = 1, across = 1;;) {
      const int64_t rows = ceil_divide(height, down);
      const int64_t columns = ceil_divide(width, across);
      if (rows == 1 && columns <= lanes_) return {"split_planes", {1, 1, lesser(width, lanes_)}};
      if (good(1, rows, columns)) return {"split_planes", {1, rows, columns}};
      ++(rows > 1 ? down : across);
    }
  }

  Gradient shape_;
  bool small_;
  int64_t cores_, usable_, block_, element_, lanes_, full_;
};

// Mostly shapes that a tiled template takes, with planes of up to `side` squared elements.
Gradient random_gradient(int64_t side, int64_t most_planes, Random& random) {
  const DType dtype = random_profile_type(random);
  if (random.one_in(3)) {
    return {random.pick({random.between(1, 9), random.between(1, most_planes)}),
            random.between(2, side),
            random.between(130, 8 * side + 130),
            random.between(1, 3),
            random.between(1, 2),
            dtype};
  }
  return {random.between(128, most_planes), random.between(1, side),       random.between(5, side),
          random.between(2, side),          random.between(16, side + 16), dtype};
}

TEST(AscendAdaptive, TheWorkedExamplesHold) {
  const Platform small = profile(40, 196608);
  const struct {
    Gradient shape;
    Platform platform;
    const char* stage;
    Numbers tile;
    int64_t bytes;
    int64_t cores;
    double cost = 0;
  } rows[] = {
      {{2560, 5, 7, 4, 8}, small, "whole_planes", {64, 5, 7}, 106496, 40},
      {{128, 31, 23, 7, 19}, small, "cost_search", {64, 8, 5}, 77824, 40, 70656},
      {{256, 17, 19, 97, 113}, small, "cost_search", {64, 2, 1}, 114688, 38, 2133350.4},
      {{640, 41, 67, 13, 29, DType::float16},
       small,
       "cost_search",
       {64, 6, 14},
       110592,
       39,
       1002547.2},
      {{640, 41, 67, 13, 29, DType::float16},
       profile(),
       "cost_search",
       {64, 3, 14},
       57344,
       64,
       642048},
      {{128, 500, 500, 100, 100}, profile(), "coarse_fallback", {64, 5, 40}, 229376, 64},
      {{128, 5, 5, 4, 8}, profile(), "shrinking_split", {64, 1, 1}, 24576, 50},
  };
  for (const auto& row : rows) {
    const Plan plan = row.shape.plan(row.platform);
    SCOPED_TRACE(plan.explain());
    ASSERT_EQ(plan.template_name(), "small_window");
    EXPECT_EQ(text(plan, "stage"), row.stage);
    EXPECT_EQ(numbers(plan, "tile"), row.tile);
    EXPECT_EQ(number(plan, "bytes"), row.bytes);
    EXPECT_EQ(number(plan, "cores"), row.cores);
    if (row.cost == 0) continue;
    EXPECT_DOUBLE_EQ(std::get<double>(fact(plan, "cost")), row.cost);
  }
}

TEST(AscendAdaptive, SmallWindowTurnsAtEachThreshold) {
  const char* yes = "admitted";
  // A rule that refuses the first shape, and what one step past its threshold gives.
  const std::tuple<const char*, Gradient, Gradient, const char*> rows[] = {
      {"rule 1", {128, 8, 8, 9, 4}, {128, 8, 8, 8, 4}, "rule 6"},
      {"rule 1", {128, 8, 4, 9, 4}, {128, 8, 3, 9, 4}, "rule 6"},
      {"rule 1", {128, 8, 8, 9, 4}, {128, 8, 8, 9, 5}, "rule 6"},
      {"rule 1", {128, 64, 8, 70, 4}, {128, 65, 8, 70, 4}, "rule 6"},
      {"rule 1", {128, 65, 8, 260, 4}, {128, 65, 8, 259, 4}, "rule 6"},
      {"rule 2", {128, 9, 4, 8, 8}, {128, 8, 4, 8, 8}, yes},
      {"rule 2", {128, 9, 4, 8, 4}, {128, 9, 4, 8, 3}, "rule 6"},
      {"rule 2", {128, 9, 4, 8, 8}, {128, 9, 5, 8, 8}, yes},
      {"rule 2", {128, 70, 4, 64, 8}, {128, 70, 4, 65, 8}, yes},
      {"rule 2", {128, 260, 4, 65, 8}, {128, 259, 4, 65, 8}, yes},
      {"rule 3", {128, 32, 128, 2, 8}, {128, 30, 136, 2, 8}, yes},
      {"rule 4", {127, 5, 7, 4, 8}, {128, 5, 7, 4, 8}, yes},
      {"rule 5", {128, 1, 17, 1, 15}, {128, 1, 17, 1, 16}, yes},
      {"rule 6", {128, 5, 9, 4, 7}, {128, 5, 9, 4, 8}, yes},
      {"rule 6", {128, 5, 9, 4, 15, DType::float16}, {128, 5, 9, 4, 16, DType::float16}, yes},
      {"rule 6", {128, 5, 9, 4, 15, DType::bfloat16}, {128, 5, 9, 4, 16, DType::bfloat16}, yes},
      {"rule 7a", {700, 8, 12, 4, 8}, {701, 8, 12, 4, 8}, yes},
      {"rule 7a", {700, 8, 12, 4, 8}, {700, 8, 11, 4, 8}, yes},
      {"rule 7a", {700, 12, 9, 4, 8}, {700, 13, 9, 4, 8}, yes},
      {"rule 7a", {700, 12, 9, 4, 8}, {700, 12, 8, 4, 8}, yes},
      {"rule 7a", {700, 5, 24, 4, 8}, {700, 4, 24, 4, 8}, yes},
      {"rule 7b", {4096, 16, 5, 4, 15}, {4097, 16, 5, 4, 15}, yes},
      {"rule 7b", {4096, 16, 5, 4, 15}, {4096, 15, 5, 4, 15}, yes},
      {"rule 7b", {4096, 16, 5, 4, 15}, {4096, 16, 5, 4, 14}, yes},
      {"rule 7b", {4096, 28, 5, 4, 15}, {4096, 29, 5, 4, 15}, yes},
      {"rule 7c", {4096, 4, 12, 12, 8}, {4097, 4, 12, 12, 8}, yes},
      {"rule 7c", {4096, 4, 12, 12, 8}, {4096, 4, 12, 11, 8}, yes},
      {"rule 7c", {4096, 4, 12, 12, 8}, {4096, 4, 11, 12, 8}, yes},
      {"rule 7c", {4096, 4, 56, 12, 8}, {4096, 4, 57, 12, 8}, yes},
  };
  for (const auto& [rule, refused, neighbour, outcome] : rows) {
    EXPECT_EQ(verdict(refused.plan(), "small_window"), rule) << refused.plan().explain();
    EXPECT_EQ(verdict(neighbour.plan(), "small_window"), outcome) << neighbour.plan().explain();
  }
  const Gradient shape{128, 5, 5, 4, 8};
  EXPECT_EQ(verdict(shape.plan(profile(64, 24576 + 4608)), "small_window"), yes);
  EXPECT_EQ(verdict(shape.plan(profile(64, 24576 + 4607)), "small_window"), "rule 8");
}

TEST(AscendAdaptive, BigWindowTurnsAtEachThreshold) {
  const std::pair<Gradient, Gradient> rows[] = {
      {{4, 4, 64, 1, 1}, {4, 3, 85, 1, 1}},
      {{4, 8, 33, 1, 1}, {4, 8, 32, 1, 1}},
      {{4, 8, 65, 1, 1, DType::float16}, {4, 8, 64, 1, 1, DType::float16}}};
  for (const auto& [admitted, refused] : rows) {
    EXPECT_EQ(admitted.plan().template_name(), "big_window");
    EXPECT_EQ(refused.plan().template_name(), "simt");
  }
  // The least tile, 1x1x64, takes 2 * (32 + 256) bytes.
  EXPECT_EQ(rows[0].first.plan(profile(64, 4096 + 576)).template_name(), "big_window");
  EXPECT_EQ(rows[0].first.plan(profile(64, 4096 + 575)).template_name(), "simt");
}

TEST(AscendAdaptive, TheCostSearchEndsAtPlanesOf200000) {
  EXPECT_EQ(text(Gradient{128, 400, 500, 100, 100}.plan(), "stage"), "cost_search");
  EXPECT_EQ(text(Gradient{128, 163, 1227, 100, 100}.plan(), "stage"), "coarse_fallback");
}

TEST(AscendAdaptive, SimtPathsTurnAtEachThreshold) {
  const std::pair<Gradient, const char*> rows[] = {
      {{2, 1, 32, 9, 4}, "one_row"},
      {{2, 2, 32, 3, 4}, "segments"},
      {{2, 2, 32, 2, 4}, "general"},
      {{2, 2, 31, 3, 4}, "columns_outer"},
      {{2, 2, 32, 3, 5}, "columns_outer"},
      {{2, 2, 24, 3, 3}, "segments"},
      {{2, 2, 23, 3, 3}, "columns_outer"},
      {{2, 2, 32, 3, 2}, "segments"},
      {{2, 2, 31, 3, 2}, "columns_outer"},
      {{2, 2, 32, 3, 1}, "columns_outer"},
      {{2, 2, 16, 2048, 2}, "tall_two_columns"},
      {{2, 2, 2, 2048, 2}, "tall_two_columns"},
      {{2, 2, 17, 2048, 2}, "columns_outer"},
      {{2, 2, 1, 2048, 2}, "general"},
      {{2, 2, 16, 2047, 2}, "row_per_thread"},
      {{2, 2, 2, 3, 2}, "row_per_thread"},
      {{2, 2, 17, 3, 2}, "columns_outer"},
      {{2, 2, 16, 2, 2}, "general"},
      {{2, 2, 5, 24, 5}, "exact_multiple"},
      {{2, 2, 5, 24, 6}, "general"},
      {{2, 2, 5, 25, 5}, "columns_outer"},
      {{2, 3, 5, 24, 5}, "columns_outer"},
      {{2, 3, 5, 2, 20}, "wide_gradient"},
      {{2, 3, 5, 2, 19}, "general"},
      {{2, 3, 5, 3, 20}, "general"},
  };
  for (const auto& [shape, path] : rows) {
    const Plan plan = shape.plan();
    EXPECT_EQ(text(plan, "path"), path) << plan.explain();
    EXPECT_TRUE(check(plan));
  }
  EXPECT_EQ(number(Gradient{1, 32, 32, 9, 9}.plan(), "cores"), 1);
  EXPECT_EQ(number(Gradient{1, 25, 41, 9, 9}.plan(), "cores"), 2);
  EXPECT_EQ(number(Gradient{100, 32, 32, 9, 9}.plan(), "cores"), 64);
}

TEST(AscendAdaptive, IndicesWidenPast31Bits) {
  const std::pair<Gradient, Gradient> rows[] = {
      {{INT32_MAX, 1, 1, 1, 1}, {int64_t{1} << 31, 1, 1, 1, 1}},
      {{1, 46340, 1, 46341, 1}, {1, 46341, 1, 46341, 1}},
      {{1, 1, 46340, 1, 46341}, {1, 1, 46341, 1, 46341}},
      // These two are `small_window`, where CANN stays at 32 bits.
      {{128, 46340, 8, 46341, 8}, {128, 46341, 8, 46341, 8}},
      {{(1 << 25) - 1, 5, 5, 8, 8}, {1 << 25, 5, 5, 8, 8}}};
  for (const auto& [narrow, wide] : rows) {
    EXPECT_EQ(number(narrow.plan(), "index_bits"), 32) << narrow.plan().explain();
    EXPECT_EQ(number(wide.plan(), "index_bits"), 64) << wide.plan().explain();
  }
}

TEST(AscendAdaptive, SearchesEndOnTheLongestAxes) {
  const int64_t length = int64_t{1} << 40;
  for (const Gradient& shape :
       {Gradient{128, length, 9, length / 2, 9}, Gradient{128, 9, length, 9, length / 3},
        Gradient{1, 9, length, 1, 5}, Gradient{length, 16, 64, 1, 1}}) {
    const Plan plan = shape.plan();
    EXPECT_LE(number(plan, "bytes"), number(plan, "usable_ub_bytes")) << plan.explain();
  }
}

TEST(AscendAdaptive, PruningChangesNoTile) {
  Random random(1);
  std::map<std::string, int> stages;
  for (int round = 0; round < 1200; ++round) {
    Gradient shape = random_gradient(random.pick({6, 20, 40}), random.pick({200, 5000}), random);
    if (round % 20 == 0) {
      shape.height = random.between(450, 900);
      shape.width = random.between(450, 900);
      shape.out_height = random.between(50, 900);
      shape.out_width = random.between(50, 900);
    }
    const Plan plan = shape.plan(random_profile(random));
    if (plan.template_name() == "simt") continue;
    const PlainSearch search(shape, plan);
    const auto [stage, tile] = search.answer();
    ASSERT_EQ(text(plan, "stage"), stage) << plan.explain();
    ASSERT_EQ(numbers(plan, "tile"), tile) << plan.explain();
    ASSERT_EQ(number(plan, "bytes"), search.bytes(tile[0], tile[1], tile[2])) << plan.explain();
    ++stages[plan.template_name() + " " + stage];
  }
  EXPECT_EQ(stages.size(), 7U) << ::testing::PrintToString(stages);
}

TEST(AscendAdaptive, TilesCoverTheResultAndFitTheirBuffers) {
  Random random(2);
  int tiled = 0;
  for (int round = 0; round < 1000; ++round) {
    const Gradient shape = random_gradient(random.pick({8, 60, 600}), 3000, random);
    const Plan plan = shape.plan(random_profile(random));
    if (plan.template_name() == "simt") continue;
    ++tiled;
    SCOPED_TRACE(plan.explain());
    const Numbers tile = numbers(plan, "tile");
    const Numbers pieces = numbers(plan, "pieces");
    const Numbers extent{shape.planes, shape.height, shape.width};
    for (int axis = 0; axis < 3; ++axis) {
      ASSERT_TRUE(covers(extent[axis], pieces[axis], tile[axis], numbers(plan, "tail")[axis]));
    }
    ASSERT_EQ(number(plan, "tiles"), pieces[0] * pieces[1] * pieces[2]);
    ASSERT_TRUE(covers(number(plan, "tiles"), number(plan, "cores"), number(plan, "rounds"),
                       number(plan, "last_core_tiles")));
    ASSERT_LE(number(plan, "cores"), figure(plan, "vector_cores"));
    ASSERT_EQ(number(plan, "padded_planes"), pieces[0] * tile[0] - shape.planes);

    const bool small = plan.template_name() == "small_window";
    const AxisMaps maps = *make_work(plan.problem()).maps();
    const int64_t element = size_of(shape.dtype);
    const int64_t columns = widest_read(maps[2], tile[2]);
    const int64_t read = tile[0] * widest_read(maps[1], tile[1]) *
                         (small ? row_bytes(plan, columns) : columns * element);
    const int64_t sums = tile[0] * tile[1] * row_bytes(plan, tile[2]) / element * 4;
    const int64_t input = number(plan, "input_buffer_bytes");
    const int64_t work = small ? number(plan, "work_buffer_bytes") : 0;
    const int64_t output = number(plan, "output_buffer_bytes");
    ASSERT_LE(read, input);
    ASSERT_LE(sums, output);
    ASSERT_LE(small ? greater(read / element * 4, sums) : 0, work);
    ASSERT_EQ(2 * (input + work + output), number(plan, "bytes"));
    ASSERT_LE(number(plan, "bytes"), figure(plan, "ub_bytes") - (small ? 4608 : 4096));
  }
  EXPECT_GT(tiled, 500);
}

TEST(AscendAdaptive, PlansRunTileByTile) {
  Random random(3);
  std::map<std::string, int> templates;
  for (int round = 0; round < 100; ++round) {
    const Plan plan = random_gradient(9, 200, random).plan(random_profile(random));
    ASSERT_TRUE(check(plan, {.seed = random.bits()}));
    ++templates[plan.template_name()];
    if (!has_vector_kernels()) continue;
    ASSERT_EQ(text(plan, "cpu_template"), plan.template_name()) << plan.explain();
    ASSERT_EQ(text(plan, "tiling") == "runs as planned", plan.template_name() != "simt");
  }
  EXPECT_EQ(templates.size(), 3U);
}

}  // namespace
}  // namespace tilefold::test
