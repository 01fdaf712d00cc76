#include "ascend/execution.h"

#include <algorithm>
#include <array>
#include <optional>
#include <stdexcept>
#include <string>

#include "cpu/engine/scratch.h"
#include "cpu/policy.h"

namespace tilefold::ascend {
namespace {

Request on_this_machine(const Request& request) {
  static const Platform kCpu;
  return {request.problem, request.work, kCpu};
}

Decision decide_on_cpu(const Request& request, std::string_view preferred) {
  try {
    return cpu::kBackend.decide(on_this_machine(request), preferred);
  } catch (const std::invalid_argument&) {  // It declines.
    return cpu::kBackend.decide(on_this_machine(request), {});
  }
}

Admitted with_kernel(Decision cpu, const char* tiling, std::vector<Fact> facts) {
  facts.push_back({"tiling", tiling});
  facts.push_back({"cpu_template", std::move(cpu.template_name)});
  return {.facts = std::move(facts), .kernel = std::move(cpu.admitted.kernel)};
}

// Null unless the template takes this very tile. One that cuts a long window into blocks chooses
// tiles of its own.
std::shared_ptr<const Kernel> kernel_with_tile(std::string_view name, const Request& request,
                                               const TileSize& size) {
  Request tiled = on_this_machine(request);
  tiled.tile = size;
  const Admission admission = cpu::admit_named(name, tiled);
  const auto* admitted = std::get_if<Admitted>(&admission);
  if (admitted == nullptr) return nullptr;
  std::vector<int64_t> kept(kTileAxes);
  std::ranges::transform(size, result_extent(request.work), kept.begin(), lesser);
  const bool keeps = std::ranges::count(admitted->facts, Fact{"tile", kept}) > 0;
  return keeps ? admitted->kernel : nullptr;
}

// Runs each core's share of the planes by itself, so that each ends in a shorter tile.
class CoreShares final : public Kernel {
 public:
  CoreShares(std::string_view name, const Request& request, const TileSize& size, int64_t per_core,
             std::shared_ptr<const Kernel> all_planes)
      : work_(request.work), per_core_(per_core), all_planes_(std::move(all_planes)) {
    shares_[0].work.result_channels = per_core;
    shares_[1].work.result_channels = whole(tail(planes(), per_core));
    for (Share& share : shares_) {
      share.work.batch = 1;
      share.work.source_channels = share.work.result_channels;
      share.kernel = kernel_with_tile(name, {request.problem, share.work, request.platform}, size);
    }
  }

  void run(const Buffers& buffers, const RunOptions& options) const override {
    const std::optional<int64_t> source_step = plane_stride(buffers.source);
    const std::optional<int64_t> result_step = plane_stride(buffers.result);
    if (!source_step || !result_step || !shares_[0].kernel || !shares_[1].kernel) {
      return all_planes_->run(buffers, options);
    }
    const int64_t cores = ceil_divide(planes(), per_core_);
    cpu::parallel_for_with_scratch(cores, cores, options, [&](Range some) {
      for (int64_t core = some.begin; core < some.end; ++core) {
        const Buffers own{.source = share_of(buffers.source, *source_step, core),
                          .result = share_of(buffers.result, *result_step, core),
                          .device = buffers.device};
        shares_[core + 1 < cores ? 0 : 1].kernel->run(own, {.threads = 1});
      }
    });
  }

  int64_t table_bytes() const override { return 3 * all_planes_->table_bytes(); }

 private:
  struct Share {
    Work work;
    std::shared_ptr<const Kernel> kernel{};
  };

  int64_t planes() const { return work_.batch * work_.result_channels; }

  // None if the planes are unevenly spaced, which CANN's dense tensors never are.
  std::optional<int64_t> plane_stride(const Strided& tensor) const {
    if (work_.result_channels == 1) return tensor.strides[0];
    if (work_.batch == 1 || tensor.strides[0] == work_.result_channels * tensor.strides[1]) {
      return tensor.strides[1];
    }
    return std::nullopt;
  }

  Strided share_of(Strided tensor, int64_t step, int64_t core) const {
    tensor.data += core * per_core_ * step * size_of(work_.dtype);
    tensor.strides[1] = step;
    return tensor;
  }

  Work work_;
  int64_t per_core_;
  std::shared_ptr<const Kernel> all_planes_;
  std::array<Share, 2> shares_{{{work_}, {work_}}};  // A full one, and the last core's.
};

}  // namespace

Admitted run_in_tiles(const Request& request, std::string_view cpu_template, const PlaneTile& tile,
                      std::vector<Fact> facts, Count planes_per_core) {
  const TileSize size{whole(tile.planes), 1, whole(tile.rows), whole(tile.columns), 1};
  for (const std::string_view name : {cpu_template, std::string_view("rows")}) {
    std::shared_ptr<const Kernel> kernel = kernel_with_tile(name, request, size);
    if (!kernel) continue;
    if (planes_per_core % tile.planes != 0) {
      kernel = std::make_shared<CoreShares>(name, request, size, whole(planes_per_core), kernel);
    }
    return with_kernel({std::string(name), {}, {{}, std::move(kernel)}}, "runs as planned",
                       std::move(facts));
  }
  return with_kernel(decide_on_cpu(request, {}),
                     "planned, but no CPU kernel takes the tile; runs with the CPU's tiling",
                     std::move(facts));
}

Admitted run_routed(const Request& request, std::string_view cpu_template,
                    std::vector<Fact> facts) {
  return with_kernel(decide_on_cpu(request, cpu_template),
                     "routing only; runs with the CPU's tiling", std::move(facts));
}

}  // namespace tilefold::ascend
