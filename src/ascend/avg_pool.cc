// Average pooling, forward: routing only. The divisor is the axis maps' business, so all templates
// agree on it.
#include <algorithm>

#include "ascend/execution.h"
#include "ascend/policy.h"

namespace tilefold::ascend {
namespace {

// One axis, as the rules see it.
struct Window {
  Count input;
  Count output;
  Count size;
  Count stride;
  Count pad_before = 0;
  Count pad_after = 0;

  // With an override, a single window is trimmed to the inputs that it covers. So is the global
  // pool's, which counts as overridden by its area.
  static Window of(const AxisRule& rule, bool overridden) {
    if (!overridden || rule.output_size > 1) {
      return {rule.input_size, rule.output_size, rule.kernel,
              rule.stride,     rule.pad_before,  rule.pad_after};
    }
    const Count size = rule.run(0).count;
    return {rule.input_size, 1, size, size};
  }

  Count inputs_of(Count outputs) const { return (outputs - 1) * stride + size; }
  Count reach() const { return inputs_of(output); }
  Count padded_input() const { return input + pad_before + pad_after; }
  // Only in ceil mode can the reach pass the padded input.
  bool is_padded() const { return padded_input() > input || reach() > input; }
  bool skips_inputs() const { return output > 1 && stride >= 2 * size; }
};

enum class Variant : std::uint8_t { unpadded, one_divisor, many_divisors };

class Pooling {
 public:
  explicit Pooling(const Request& request)
      : request_(request),
        profile_(Profile::of(request)),
        images_(Images::of(request.work)),
        options_(std::get_if<AvgPool>(&request.problem.op)),
        overridden_(options_ == nullptr || options_->divisor_override != 0),
        channels_last_(request.work.layout == Layout::channels_last),
        rows_(Window::of((*request.work.maps())[1].rule, overridden_)),
        columns_(Window::of((*request.work.maps())[2].rule, overridden_)) {}

  Admission admit_small(Variant wanted) const {
    if (variant() != wanted) {
      constexpr const char* kStates[] = {"are not padded", "are padded and share one divisor",
                                         "are padded and differ in their divisors"};
      return decline("the windows {}", kStates[static_cast<int>(variant())]);
    }
    if (images_.out_elements() < profile_.cores) {
      return decline("{} outputs are fewer than the {} cores", images_.out_elements(),
                     profile_.cores);
    }
    if (rows_.skips_inputs() ||
        (columns_.skips_inputs() && (channels_last_ || columns_.stride > 128))) {
      return decline("the stride, {}x{}, skips half of the input or more between windows of {}x{}",
                     rows_.stride, columns_.stride, rows_.size, columns_.size);
    }
    if (!channels_last_ && overlaps_heavily()) {
      return decline("windows of {}x{} overlap heavily at the stride {}x{}", rows_.size,
                     columns_.size, rows_.stride, columns_.stride);
    }
    if (least_tile_need() > room() && (channels_last_ || !whole_planes_fit())) {
      return decline("the least tile needs {} elements of UB, and there is room for {}",
                     least_tile_need(), room());
    }
    std::vector<Fact> facts = common_facts();
    facts.insert(facts.end(), {{"divisor_table_bytes", whole(table_bytes())},
                               {"divisors_streamed", streams_divisors()},
                               {"least_tile_elements", whole(least_tile_need())},
                               {"ub_room_elements", whole(room())}});
    return run_routed(request_, channels_last_ ? "channels_last" : "rows", std::move(facts));
  }

  Admission admit_big() const {
    if (!channels_last_ && area() < 5000 && windows() > 8400 &&
        (columns_.stride < columns_.size / 8 || columns_.stride < 32)) {
      return decline("{} windows of {} elements, {} columns apart, are too many and too dense",
                     windows(), area(), columns_.stride);
    }
    const Count bytes = area() * lane_channels() * profile_.element_bytes;
    if (windows() >= 2 * profile_.cores && bytes < 256) {
      return decline("a window has {} bytes, fewer than 256, and there are {}, at least 2 a core",
                     bytes, windows());
    }
    std::vector<Fact> facts = common_facts();
    describe_cores(profile_, std::min(profile_.cores, windows()), facts);
    return run_routed(request_, "big_window", std::move(facts));
  }

  Admission admit_simt() const {
    std::vector<Fact> facts = common_facts();
    describe_cores(profile_, profile_.cores, facts);
    facts.push_back(index_bits(images_.elements() > kMaxInt32 ||
                               (!channels_last_ && images_.out_elements() > kMaxInt32)));
    return run_routed(request_, "simt", std::move(facts));
  }

 private:
  // The channels that travel with one position.
  Count lane_channels() const { return channels_last_ ? images_.channels : 1; }
  Count windows() const { return images_.out_elements() / lane_channels(); }
  Count area() const { return rows_.size * columns_.size; }
  bool is_padded() const { return rows_.is_padded() || columns_.is_padded(); }

  bool is_uniform() const {
    return !is_padded() || (options_->count_include_pad && rows_.reach() <= rows_.padded_input() &&
                            columns_.reach() <= columns_.padded_input());
  }

  Variant variant() const {
    if (!is_padded()) return Variant::unpadded;
    return is_uniform() || overridden_ ? Variant::one_divisor : Variant::many_divisors;
  }

  Count divisor_bytes(Count outputs) const { return aligned(4 * outputs, profile_.block_bytes); }
  bool streams_divisors() const {
    return !is_uniform() && divisor_bytes(rows_.output * columns_.output) > 65536;
  }
  Count table_bytes() const {
    if (is_uniform() || streams_divisors()) return 0;
    return std::max<Count>(divisor_bytes(rows_.output * columns_.output), 1024);
  }

  bool overlaps_heavily() const {
    const Count step = rows_.stride * columns_.stride;
    return area() >= 3600 && area() <= 4900 && step >= 58 && step <= 64 && images_.planes() >= 64 &&
           (rows_.size / rows_.stride >= 30 || columns_.size / columns_.stride >= 30);
  }

  // What UB has for tiles, in elements.
  Count room() const {
    const Count offsets =
        channels_last_ ? 0 : profile_.register_bytes * pieces(area(), profile_.lanes());
    return std::max<Count>(profile_.ub_bytes - table_bytes() - 512 - offsets, 0) /
           profile_.element_bytes;
  }

  // The elements of UB that a tile takes. Extents that no UB could hold are cut short, so that the
  // products stay in range.
  Count need(Count outputs, Count input_rows, Count input_columns) const {
    const Count channels = lane_channels();
    const bool pads_channels = channels_last_ && channels * profile_.element_bytes >= 64;
    const auto elements = [&](Count positions) {
      return pads_channels ? positions * profile_.padded(channels)
                           : profile_.padded(positions * channels);
    };
    const Count in = std::min(input_rows, kMaxInt32) * elements(std::min(input_columns, kMaxInt32));
    const Count out = elements(outputs) * (profile_.element_bytes == 2 && !overridden_ ? 2 : 1);
    return 2 * (in + out) + (is_padded() ? in : 0) +
           (streams_divisors() ? divisor_bytes(outputs) / profile_.element_bytes : 0);
  }

  // Enough outputs to be worth a register.
  Count least_outputs() const {
    if (!channels_last_) return profile_.lanes() / 2;
    return std::max<Count>(1, profile_.lanes() / 4 / images_.channels);
  }

  Count least_tile_need() const {
    const Count columns = std::min(columns_.output, least_outputs());
    const Count rows = least_outputs() / columns;
    return need(rows * columns, rows_.inputs_of(rows), columns_.inputs_of(columns));
  }

  bool whole_planes_fit() const {
    const Count outputs = rows_.output * columns_.output;
    const Count plane = need(outputs, std::max(rows_.reach(), rows_.padded_input()),
                             std::max(columns_.reach(), columns_.padded_input()));
    return plane < room() && room() / plane * outputs >= least_outputs();
  }

  std::vector<Fact> common_facts() const {
    const char* divisor = options_ == nullptr           ? "the plane's area"
                          : overridden_                 ? "divisor_override"
                          : options_->count_include_pad ? "the window's area in the padded input"
                                                        : "the window's real elements";
    return {{"window", std::vector<int64_t>{whole(rows_.size), whole(columns_.size)}},
            {"padded", is_padded()},
            {"uniform", is_uniform()},
            {"divisor", divisor}};
  }

  const Request& request_;
  Profile profile_;
  Images images_;
  const AvgPool* options_;  // Null for the global pool, which is never padded.
  bool overridden_;
  bool channels_last_;
  Window rows_;
  Window columns_;
};

template <Variant kVariant>
Admission admit_small(const Request& request) {
  return Pooling(request).admit_small(kVariant);
}

constexpr Template kPoolTemplates[] = {
    {"small", admit_small<Variant::unpadded>},
    {"small_pad", admit_small<Variant::one_divisor>},
    {"small_pad_div", admit_small<Variant::many_divisors>},
    {"big", [](const Request& request) { return Pooling(request).admit_big(); }},
    {"simt", [](const Request& request) { return Pooling(request).admit_simt(); }},
};

}  // namespace

std::span<const Template> avg_pool_templates() { return kPoolTemplates; }

}  // namespace tilefold::ascend
