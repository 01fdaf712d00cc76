// Adaptive average pooling, backward: which template takes a shape, and what its plan reports.
#include <algorithm>

#include "ascend/adaptive_tiles.h"
#include "ascend/policy.h"
#include "portable/paths.h"

namespace tilefold::ascend {
namespace {

using Kind = AdaptiveTiler::Kind;

constexpr Count kBigWindow = 256;  // Elements.

// CANN looks at neither the output gradient's size nor, in `small_window`, the two products, though
// its kernels form all of them in the index type.
Fact index_width(const Images& images) {
  return index_bits(std::max({images.elements(), images.out_elements(),
                              images.height * images.out_height, images.width * images.out_width}) >
                    kMaxInt32);
}

std::vector<Fact> describe(const AdaptiveTiler& tiler, const TileChoice& choice) {
  const Images& images = tiler.images;
  const PlaneTile& tile = choice.tile;
  const AdaptiveTiling tiling = tiler.tiling(tile);
  const PlaneTile tails{tail(images.planes(), tile.planes), tail(images.height, tile.rows),
                        tail(images.width, tile.columns)};
  const PlaneTile counts{pieces(images.planes(), tile.planes), pieces(images.height, tile.rows),
                         pieces(images.width, tile.columns)};
  const Count rounds = pieces(tiling.tiles, tiler.profile.cores);

  std::vector<Fact> facts{{"stage", std::string(choice.stage)},
                          {"tile", tile.sizes()},
                          {"tail", tails.sizes()},
                          {"pieces", counts.sizes()},
                          {"tiles", whole(tiling.tiles)},
                          {"rounds", whole(rounds)},
                          {"last_core_tiles", whole(tail(tiling.tiles, rounds))}};
  describe_cores(tiler.profile, tiler.profile.spread(tiling.tiles), facts);
  facts.push_back({"input_buffer_bytes", whole(tiling.input_bytes)});
  if (tiler.kind == Kind::small_window) {
    facts.push_back({"work_buffer_bytes", whole(tiling.work_bytes)});
  }
  facts.insert(facts.end(), {{"output_buffer_bytes", whole(tiling.output_bytes)},
                             {"bytes", whole(tiling.bytes())},
                             {"usable_ub_bytes", whole(tiler.usable_bytes())},
                             {"scratch_use", rate(tiling.bytes(), tiler.usable_bytes())},
                             {"padded_planes", whole(tile.planes - tails.planes)},
                             {"valid_rate", rate(images.planes(), counts.planes * tile.planes)},
                             index_width(images)});
  if (choice.cost) facts.push_back({"cost", *choice.cost});
  return facts;
}

// The last rule of both tiled templates.
Admission admit_if_it_fits(const Request& request, const AdaptiveTiler& tiler,
                           std::string_view name, std::string_view rule) {
  const PlaneTile least = tiler.least_tile();
  if (const Count bytes = tiler.tiling(least).bytes(); bytes > tiler.usable_bytes()) {
    return decline("{}the least tile, {}x{}x{}, needs {} bytes of UB, and {} are usable", rule,
                   least.planes, least.rows, least.columns, bytes,
                   std::max<Count>(tiler.usable_bytes(), 0));
  }
  const TileChoice choice = tiler.choose();
  return run_in_tiles(request, name, choice.tile, describe(tiler, choice));
}

Admission admit_big_window(const Request& request) {
  const AdaptiveTiler tiler{Kind::big_window, Profile::of(request), Images::of(request.work)};
  const Count rows = tiler.window_rows();
  const Count columns = tiler.window_columns();
  if (rows * columns < kBigWindow) {
    return decline("the window, {}x{}, has fewer than {} elements", rows, columns, kBigWindow);
  }
  if (columns <= tiler.profile.lanes() / 2) {
    return decline("the window's width, {}, is at most half of the {} lanes", columns,
                   tiler.profile.lanes());
  }
  return admit_if_it_fits(request, tiler, "big_window", "");
}

// Windows of a few elements do not repay the transposition on these shapes.
std::optional<Declined> refuse_tiny_windows(const Images& images) {
  const auto [batch, channels, height, width, out_height, out_width] = images;
  const Count planes = images.planes();
  if (planes <= 700 && height > out_height && width > out_width &&
      height * width >= 3 * out_height * out_width) {
    return decline(
        "rule 7a: {} planes (at most 700) shrink on both axes, to a third or less, "
        "with windows of at most 7 elements",
        planes);
  }
  if (planes <= 4096 && height >= 4 * out_height && out_width >= 3 * width) {
    return decline(
        "rule 7b: {} planes (at most 4096) become 4 times lower and 3 times wider or "
        "more, with windows of at most 7 elements",
        planes);
  }
  if (planes <= 4096 && out_height >= 3 * height && 2 * width >= 3 * out_width) {
    return decline(
        "rule 7c: {} planes (at most 4096) become 3 times taller and 1.5 times narrower "
        "or more, with windows of at most 7 elements",
        planes);
  }
  return std::nullopt;
}

Admission admit_small_window(const Request& request) {
  const AdaptiveTiler tiler{Kind::small_window, Profile::of(request), Images::of(request.work)};
  const auto [batch, channels, height, width, out_height, out_width] = tiler.images;
  const Count window = tiler.window_rows() * tiler.window_columns();
  if (out_height > height && out_width <= width && out_width <= 4 &&
      (out_height >= 4 * height || height <= 64)) {
    return decline("rule 1: the height grows from {} to {}, and the output is only {} wide", height,
                   out_height, out_width);
  }
  if (height > out_height && width <= out_width && width <= 4 &&
      (height >= 4 * out_height || out_height <= 64)) {
    return decline("rule 2: the height shrinks from {} to {}, and the input is only {} wide",
                   height, out_height, width);
  }
  if (window >= kBigWindow) {
    return decline("rule 3: the window has {} elements, and must have fewer than {}", window,
                   kBigWindow);
  }
  if (batch * channels < 128) {
    return decline("rule 4: {} planes are fewer than 128", batch * channels);
  }
  if (out_height * out_width < 16) {
    return decline("rule 5: the output plane, {}x{}, has fewer than 16 elements", out_height,
                   out_width);
  }
  if (const Count least = 32 / tiler.profile.element_bytes; out_width < least) {
    return decline("rule 6: the output's width, {}, is less than {}", out_width, least);
  }
  if (window <= 7) {
    if (auto refusal = refuse_tiny_windows(tiler.images)) return *std::move(refusal);
  }
  return admit_if_it_fits(request, tiler, "small_window", "rule 8: ");
}

Admission admit_simt(const Request& request) {
  constexpr int64_t kThreads = 1024;
  const Profile profile = Profile::of(request);
  const Images images = Images::of(request.work);
  std::vector<Fact> facts{{"path", std::string(portable::path_name(request.work))},
                          {"threads_per_core", kThreads},
                          {"data_cache_bytes", int64_t{131072}},
                          index_width(images)};
  describe_cores(profile, std::min(profile.cores, pieces(images.elements(), kThreads)), facts);
  return run_routed(request, "simt", std::move(facts));
}

constexpr Template kTemplates[] = {
    {"big_window", admit_big_window},
    {"small_window", admit_small_window},
    {"simt", admit_simt},
};

}  // namespace

std::span<const Template> adaptive_backward_templates() { return kTemplates; }

}  // namespace tilefold::ascend
