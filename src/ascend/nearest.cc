// Nearest resize: four families of schedules. The two gather schedules have their full tiling; the
// others are routing only.
#include <algorithm>
#include <optional>

#include "ascend/execution.h"
#include "ascend/policy.h"

namespace tilefold::ascend {
namespace {

using Refused = std::optional<Declined>;

constexpr Count kMaxUnsigned32 = UINT32_MAX;

// CANN computes the steps, and what follows from them, in float32.
float single(Count value) { return static_cast<float>(value); }

struct Resize {
  explicit Resize(const Request& call)
      : request(call),
        profile(Profile::of(call)),
        images(Images::of(call.work)),
        options(std::get<Interpolate>(call.problem.op)) {}

  bool channels_last() const { return request.work.layout == Layout::channels_last; }
  bool half_pixel() const {
    return options.half_pixel_centers || options.mode == Mode::nearest_exact;
  }
  bool has_scales() const {
    return options.scale_factor.given() && !options.recompute_scale_factor;
  }
  bool is_large() const {
    return std::max(images.elements(), images.out_elements()) >= kMaxUnsigned32;
  }

  float step(int axis, Count input, Count output) const {
    if (options.align_corners) return output == 1 ? 0 : single(input - 1) / single(output - 1);
    if (has_scales()) return static_cast<float>(1 / options.scale_factor[axis]);
    return single(input) / single(output);
  }
  float step_h() const { return step(0, images.height, images.out_height); }
  float step_w() const { return step(1, images.width, images.out_width); }

  Count channel_bytes() const { return profile.element_bytes * images.channels; }
  bool has_aligned_channels() const { return profile.padded(images.channels) == images.channels; }
  Count padded_bytes(Count elements) const {
    return profile.element_bytes * profile.padded(elements);
  }
  Count source_row_bytes() const { return padded_bytes(images.width); }
  Count result_row_bytes() const { return padded_bytes(images.out_width); }
  // Two buffers each for a row of the source and this many rows of the result, channels-last.
  Count repeat_bytes(Count rows) const {
    return 2 * padded_bytes(images.channels) * (images.width + images.out_width * rows);
  }

  std::vector<Fact> facts(int64_t schedule_id) const {
    return {
        {"schedule_id", schedule_id}, {"step_h", double{step_h()}}, {"step_w", double{step_w()}}};
  }

  const Request& request;
  Profile profile;
  Images images;
  const Interpolate& options;
};

// The families' conditions.

Refused unless_enlarging(const Resize& resize) {
  const Images& images = resize.images;
  if (images.out_width <= images.width || images.out_height < images.height) {
    return decline("needs a width that grows and a height that does not shrink");
  }
  if (resize.has_scales()) {
    return decline("needs a size; with a scale_factor, CANN sees no enlarging");
  }
  if (resize.is_large()) return decline("needs tensors of fewer than 2^32 - 1 elements");
  return std::nullopt;
}

Refused unless_channel_vectors(const Resize& resize) {
  if (!resize.channels_last()) return decline("is for channels_last");
  if (resize.channel_bytes() >= 128) return std::nullopt;
  return decline("a pixel has {} bytes, fewer than 128", resize.channel_bytes());
}

Refused unless_repeating(const Resize& resize) {
  const Images& images = resize.images;
  if (!resize.channels_last()) return decline("is for channels_last");
  if (Refused refusal = unless_enlarging(resize)) return refusal;
  if (resize.half_pixel() || resize.options.align_corners) {
    return decline("takes neither align_corners nor half_pixel_centers");
  }
  if (images.out_width % images.width != 0 || images.out_height % images.height != 0) {
    return decline("{}x{} is not a whole multiple of {}x{}", images.out_height, images.out_width,
                   images.height, images.width);
  }
  if (resize.repeat_bytes(1) > resize.profile.ub_bytes) {
    return decline("one row needs {} bytes, more than UB", resize.repeat_bytes(1));
  }
  if (!resize.has_aligned_channels()) return unless_channel_vectors(resize);
  const Count source_row = resize.channel_bytes() * images.width;
  const Count result_row = resize.channel_bytes() * images.out_width;
  if (source_row >= 256 && result_row >= 4096) return std::nullopt;
  return decline("input and output rows have {} and {} bytes, and need 256 and 4096", source_row,
                 result_row);
}

Refused unless_gathering(const Resize& resize) {
  const Profile& profile = resize.profile;
  if (resize.channels_last()) return decline("is for channels_first");
  if (Refused refusal = unless_enlarging(resize)) return refusal;
  if (resize.step_h() < 0.25F || resize.step_w() < 0.25F) {
    return decline("the steps are {} and {}, and both must be at least 0.25", resize.step_h(),
                   resize.step_w());
  }
  const Count cores = profile.spread(resize.images.planes());
  if (single(cores) / single(profile.cores) < 0.67F) {
    return decline("{} planes occupy {} of {} cores, less than 67%", resize.images.planes(), cores,
                   profile.cores);
  }
  const Count bytes =
      4 * resize.result_row_bytes() + 2 * resize.source_row_bytes() + 2 * profile.block_bytes;
  if (bytes > profile.ub_bytes) return decline("one row needs {} bytes, more than UB", bytes);
  return std::nullopt;
}

Refused never(const Resize& /*resize*/) { return std::nullopt; }

// The schedules, each given that its family's condition holds.

Admitted by_pixels(const Resize& resize, int64_t schedule_id) {
  return run_routed(resize.request, "channels_last", resize.facts(schedule_id));
}

Admission repeat_split_nh(const Resize& resize) {
  const Profile& profile = resize.profile;
  const Images& images = resize.images;
  if (std::max(profile.spread(images.batch), profile.spread(images.height)) == profile.cores) {
    return decline("the batch, {}, or the height, {}, occupies all {} cores by itself",
                   images.batch, images.height, profile.cores);
  }
  return by_pixels(resize, 8);
}

Admission repeat_all_rows(const Resize& resize) {
  const Count bytes = resize.repeat_bytes(resize.images.out_height / resize.images.height);
  if (bytes > resize.profile.ub_bytes) {
    return decline("all the copies of a row need {} bytes, more than UB", bytes);
  }
  return by_pixels(resize, 6);
}

Admission repeat_one_row(const Resize& resize) { return by_pixels(resize, 7); }

// The elements in half of UB's blocks.
Count copy_room(const Profile& profile) {
  return profile.ub_bytes / 2 / profile.block_bytes * (profile.block_bytes / profile.element_bytes);
}

Admission copy_grouped(const Resize& resize) {
  if (!resize.has_aligned_channels()) {
    return decline("a pixel's {} bytes are not whole blocks", resize.channel_bytes());
  }
  if (resize.images.planes() >= copy_room(resize.profile) && resize.channel_bytes() >= 256) {
    return decline("one pixel of every sample, {} elements, fills half of UB",
                   resize.images.planes());
  }
  return by_pixels(resize, 2);
}

Admission copy_small_c(const Resize& resize) {
  if (resize.profile.padded(resize.images.channels) > copy_room(resize.profile)) {
    return decline("a pixel's {} bytes do not fit half of UB", resize.channel_bytes());
  }
  return by_pixels(resize, 0);
}

Admission copy_big_c(const Resize& resize) { return by_pixels(resize, 1); }

// A gather schedule's use of UB. The input and output buffers each exist twice.
struct GatherBuffers {
  Count offset_table;
  Count input;
  Count output;
  Count total;
};

Count planes_per_core(const Resize& resize) {
  return pieces(resize.images.planes(), resize.profile.cores);
}

Admitted gather(const Resize& resize, std::string_view name, const PlaneTile& tile,
                const GatherBuffers& buffers, std::vector<Fact> facts) {
  const Count planes = resize.images.planes();
  facts.insert(facts.end(), {{"tile", tile.sizes()},
                             {"planes_per_core", whole(planes_per_core(resize))},
                             {"last_core_planes", whole(tail(planes, planes_per_core(resize)))}});
  describe_cores(resize.profile, resize.profile.spread(planes), facts);
  facts.insert(facts.end(), {{"offset_table_bytes", whole(buffers.offset_table)},
                             {"input_buffer_bytes", whole(buffers.input)},
                             {"output_buffer_bytes", whole(buffers.output)},
                             {"bytes", whole(buffers.total)},
                             {"scratch_use", rate(buffers.total, resize.profile.ub_bytes)}});
  return run_in_tiles(resize.request, name, tile, std::move(facts), planes_per_core(resize));
}

Admission gather_all_hw(const Resize& resize) {
  const Images& images = resize.images;
  const Count source = images.height * resize.source_row_bytes();
  const Count result = images.out_height * resize.result_row_bytes();
  const Count tables = result + resize.padded_bytes(images.out_height) + resize.result_row_bytes();
  const Count plane = 2 * (source + result);
  if (tables + plane > resize.profile.ub_bytes) {
    return decline("a whole plane needs {} bytes, more than UB", tables + plane);
  }
  const Count per_pass = (resize.profile.ub_bytes - tables) / plane;
  const Count per_core = planes_per_core(resize);
  const Count last_core = tail(images.planes(), per_core);
  std::vector<Fact> facts = resize.facts(9);
  facts.insert(facts.end(), {{"planes_per_pass", whole(per_pass)},
                             {"passes", whole(pieces(per_core, per_pass))},
                             {"planes_in_last_pass", whole(tail(per_core, per_pass))},
                             {"last_core_passes", whole(pieces(last_core, per_pass))},
                             {"last_core_planes_in_last_pass", whole(tail(last_core, per_pass))}});
  return gather(
      resize, "gather_all_hw", {std::min(per_pass, per_core), images.out_height, images.out_width},
      {result, per_pass * source, per_pass * result, tables + per_pass * plane}, std::move(facts));
}

GatherBuffers band_buffers(const Resize& resize, Count rows) {
  const float last = (single(rows) + (resize.half_pixel() ? 0.5F : 0)) * resize.step_h() +
                     (resize.options.align_corners ? 0.5F : 0);
  const Count input =
      std::min(resize.images.height, static_cast<Count>(last) + 2) * resize.source_row_bytes();
  const Count output = rows * resize.result_row_bytes();
  return {output, input, output,
          3 * output + resize.result_row_bytes() + 2 * resize.padded_bytes(rows) + 2 * input};
}

Admission gather_cut_h(const Resize& resize) {
  const Profile& profile = resize.profile;
  const Images& images = resize.images;
  const float room = single(profile.ub_bytes - 3 * profile.block_bytes - resize.result_row_bytes());
  const float row = single(3 * resize.result_row_bytes() + 2 * profile.element_bytes) +
                    2 * resize.step_h() * single(resize.source_row_bytes());
  Count rows = std::min(static_cast<Count>(room / row), images.out_height);
  while (rows > 0 && band_buffers(resize, rows).total > profile.ub_bytes) --rows;
  // CANN goes on with a band of no rows here.
  if (rows <= 0) return decline("not even a band of one row fits UB");
  std::vector<Fact> facts = resize.facts(10);
  facts.insert(facts.end(), {{"band_rows", whole(rows)},
                             {"bands", whole(pieces(images.out_height, rows))},
                             {"last_band_rows", whole(tail(images.out_height, rows))}});
  return gather(resize, "gather_cut_h", {1, rows, images.out_width}, band_buffers(resize, rows),
                std::move(facts));
}

Admitted by_elements(const Resize& resize, int64_t schedule_id) {
  const Images& images = resize.images;
  const Count longest =
      std::max({images.height, images.width, images.out_height, images.out_width});
  std::vector<Fact> facts = resize.facts(schedule_id);
  facts.push_back(index_bits(resize.is_large() || longest > kMaxInt32));
  return run_routed(resize.request, "simt", std::move(facts));
}

Admission simt_identity(const Resize& resize) {
  const Images& images = resize.images;
  if (images.out_height != images.height || images.out_width != images.width) {
    return decline("the size changes");
  }
  return by_elements(resize, 4);
}

Admission simt_broadcast(const Resize& resize) {
  if (resize.images.height * resize.images.width > 1) return decline("the input is not 1x1");
  return by_elements(resize, 5);
}

Admission simt_general(const Resize& resize) { return by_elements(resize, 3); }

template <Refused (*kFamily)(const Resize&), Admission (*kSchedule)(const Resize&)>
Admission admit(const Request& request) {
  const Resize resize(request);
  if (Refused refusal = kFamily(resize)) return *std::move(refusal);
  return kSchedule(resize);
}

constexpr Template kNearestTemplates[] = {
    {"repeat_split_nh", admit<unless_repeating, repeat_split_nh>},
    {"repeat_all_rows", admit<unless_repeating, repeat_all_rows>},
    {"repeat_one_row", admit<unless_repeating, repeat_one_row>},
    {"copy_grouped", admit<unless_channel_vectors, copy_grouped>},
    {"copy_small_c", admit<unless_channel_vectors, copy_small_c>},
    {"copy_big_c", admit<unless_channel_vectors, copy_big_c>},
    {"gather_all_hw", admit<unless_gathering, gather_all_hw>},
    {"gather_cut_h", admit<unless_gathering, gather_cut_h>},
    {"simt_identity", admit<never, simt_identity>},
    {"simt_broadcast", admit<never, simt_broadcast>},
    {"simt_general", admit<never, simt_general>},
};

}  // namespace

std::span<const Template> nearest_templates() { return kNearestTemplates; }

}  // namespace tilefold::ascend
