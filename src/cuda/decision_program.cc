#include "cuda/decision_program.h"

#include <memory>

#include "cuda/device_kernel.h"
#include "cuda/runtime.h"
#include "portable/decision/loss.h"

namespace tilefold::cuda {
namespace {

class DecisionKernel final : public Kernel {
 public:
  explicit DecisionKernel(const DecisionProgram& program)
      : program_(program), kept_(keep_if_small(program.table_bytes)) {}

  bool keeps_tables() const { return kept_ != nullptr; }
  std::size_t workspace_bytes() const override { return with_room_to_align(needed_bytes()); }
  int64_t table_bytes() const override { return kept_ ? kept_->bytes() : 0; }

  void run(const Buffers& buffers, const RunOptions& options) const override {
    launch_decision(program_, kept_.get(), buffers,
                    workspace_for(program_.work.operator_name, buffers, options, needed_bytes()),
                    options.stream);
  }

 private:
  int64_t needed_bytes() const { return program_.table_bytes + program_.scratch_bytes; }

  DecisionProgram program_;
  std::unique_ptr<KeptTables> kept_;
};

Admitted admit_program(const DecisionProgram& program, std::vector<Fact> facts) {
  auto kernel = std::make_shared<DecisionKernel>(program);
  facts.push_back({"table_bytes", program.table_bytes});
  facts.push_back({"tables_in", std::string(kernel->keeps_tables() ? "plan" : "workspace")});
  facts.push_back(
      {std::string(kAlwaysNeedsWorkspace), !kernel->keeps_tables() || program.scratch_bytes > 0});
  return {std::move(facts), std::move(kernel)};
}

bool has_rule(const Work& work, ResizedDecision::Rule rule) {
  const auto* decision = std::get_if<ResizedDecision>(&work.kind);
  return decision != nullptr && decision->rule == rule;
}

int64_t threshold_groups(const Work& work) {
  // Channels-last, a warp's lanes take adjacent channels, so that they write adjacent bytes.
  if (work.layout == Layout::channels_last) {
    return lesser(ceil_divide(work.source_channels, kForwardClasses), portable::kWarpThreads);
  }
  // A thread that packs has eight columns, which is work enough without more channels.
  const int64_t turns = std::get<ResizedDecision>(work.kind).packed ? 1 : 4;
  return ceil_divide(work.source_channels, turns * kForwardClasses);
}

CellTiling tile_cells(const Request& request) {
  const Work& work = request.work;
  const auto& [depth, height, width] = *work.maps();
  CellTiling tiling;
  tiling.bands = greater(height.result_size / height.source_size / kBandRows, 1);
  tiling.columns = width.result_size;
  if (has_rule(work, ResizedDecision::Rule::threshold)) {
    tiling.columns = work.result_size[2];
    tiling.channel_groups = threshold_groups(work);
  }
  tiling.forward_threads =
      saturating_product(work.batch * depth.result_size * tiling.columns * tiling.channel_groups,
                         height.source_size * tiling.bands);
  if (work.direction == Direction::forward) return tiling;

  // A strip also computes the row of cells above it, so strips are as long as fills the device.
  const int64_t row_threads = work.batch * ceil_divide(classes_of(work), kGradientClasses) *
                              depth.source_size * width.source_size;
  tiling.strip_rows =
      lesser(clamped(row_threads * height.source_size / greater(device_threads(request), 1), 2, 16),
             height.source_size);
  tiling.gradient_threads = row_threads * ceil_divide(height.source_size, tiling.strip_rows);
  return tiling;
}

}  // namespace

DecisionProgram::DecisionProgram(const Work& work, const std::optional<CellTiling>& cells)
    : work(work), cells(cells) {
  constexpr int64_t kRunBytes = sizeof(portable::Taps<int64_t>);
  const int64_t real_bytes = work.dtype == DType::float64 ? sizeof(double) : sizeof(float);
  const auto place = [this](int64_t count, int64_t each_bytes) {
    return std::exchange(table_bytes,
                         table_bytes + round_up(count * each_bytes, portable::kPackBytes));
  };
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    const AxisMap& map = (*work.maps())[axis];
    AxisLayout& layout = layouts[axis];
    layout.pitch = map.has_uniform_runs() ? 1 : greater(map.max_taps(), 1);
    layout.runs_at = place(map.result_size, kRunBytes);
    layout.weights_at = place(map.result_size, layout.pitch * real_bytes);
    if (const auto other = other_map(axis))
      layout.other_runs_at = place(other->result_size, kRunBytes);
    if (!cells) continue;
    layout.blends_at = place(map.result_size, sizeof(Blend));
    layout.starts_at = place(map.source_size + 1, sizeof(int32_t));
  }
  if (!std::holds_alternative<ResizedLoss>(work.kind)) return;

  // Misaligned scores go to the plain bodies, so every program has room for those.
  scratch_bytes = work.dtype == DType::float64
                      ? portable::decision::loss_workspace_bytes<double>(work)
                      : portable::decision::loss_workspace_bytes<float>(work);
  if (!cells) return;
  // The grand total, and then the warps' totals, whose place the saved targets take later.
  const int64_t warps = round_up(cells->forward_threads, kCellThreads) / portable::kWarpThreads;
  const int64_t saved =
      work.direction == Direction::forward ? 0 : portable::decision::targets_of(work).count();
  static_assert(sizeof(SavedTarget) == sizeof(portable::decision::Totals));
  scratch_bytes = greater(scratch_bytes, (1 + greater(warps, saved)) * sizeof(SavedTarget));
}

std::optional<AxisMap> DecisionProgram::other_map(int axis) const {
  AxisMap map = (*work.maps())[axis];
  if (work.direction == Direction::backward) return map.transpose();
  if (!has_rule(work, ResizedDecision::Rule::vote)) return std::nullopt;
  map.rule = std::get<ResizedDecision>(work.kind).nearest[axis];
  return map;
}

Admission admit_cells(const Request& request) {
  const Work& work = request.work;
  if (has_rule(work, ResizedDecision::Rule::vote)) return decline("does not take labels");
  if (work.dtype == DType::float64) return decline("takes float32, float16 and bfloat16");
  if (work.source_elements() == 0) return decline("has nothing to read");
  // Short of 2^31 by enough for the threads that a last block and each warp's first lane add.
  constexpr int64_t kMost = int64_t{1} << 30;
  for (const AxisMap& map : *work.maps()) {
    const bool is_wide = map.rule.kind == AxisRule::Kind::filter && map.rule.filter.support() > 1;
    if (is_wide || map.max_taps() > 2) return decline("needs at most 2 taps on each axis");
    if (greater(map.source_size, map.result_size) > kMost) return decline("an axis is too long");
  }
  const CellTiling tiling = tile_cells(request);
  if (std::max({tiling.forward_threads, tiling.gradient_threads, classes_of(work)}) > kMost) {
    return decline("takes up to 2^30 threads and classes");
  }
  std::vector<Fact> facts{{"block_threads", int64_t{kCellThreads}}, {"bands", tiling.bands}};
  if (work.direction == Direction::backward) facts.push_back({"strip_rows", tiling.strip_rows});
  return admit_program({work, tiling}, std::move(facts));
}

Admission admit_plain_decision(const Request& request) {
  return admit_program(
      {request.work, std::nullopt},
      {{"index_bits", int64_t{64}}, {"block_threads", int64_t{portable::kBlockThreads}}});
}

}  // namespace tilefold::cuda
