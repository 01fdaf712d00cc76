// The CUDA policy: the first lane kernel that suits the work, or else the general bodies.
#include "cuda/policy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <utility>

#include "cuda/device_kernel.h"
#include "cuda/runtime.h"
#include "ops/messages.h"
#include "ops/overloaded.h"

namespace tilefold::cuda {
namespace {

namespace lanes = portable::lanes;
using portable::kBlockThreads;
using portable::kWarpThreads;

constexpr int64_t kSectorBytes = 32;  // The least that a device reads from its memory.
// Below this, a team spends more on meeting than on adding.
constexpr double kMinTeamTaps = 128;

class DeviceKernel final : public Kernel {
 public:
  // A program leaves misaligned elements and far strides to the general bodies.
  DeviceKernel(const portable::TaskSchedule& general, std::optional<lanes::Program> program)
      : general_(general), program_(std::move(program)), needed_bytes_(general.table_bytes) {
    if (program_) {
      needed_bytes_ = greater(needed_bytes_, usual().table_bytes + program_->scratch_bytes());
    }
    if (program_ && lanes::LaunchTables::can_carry(usual())) {
      carried_ = std::make_unique<lanes::LaunchTables>(usual());
    } else if (usual().slabs() == 1) {
      kept_ = std::make_unique<KeptTables>(usual().table_bytes);
    }
  }

  bool always_needs_workspace() const {
    return (!carried_ && !kept_) || (program_ && program_->scratch_bytes() > 0);
  }
  std::string tables_place() const {
    return carried_ ? "parameters" : kept_ ? "plan" : "workspace";
  }

  std::size_t workspace_bytes() const override { return with_room_to_align(needed_bytes_); }
  int64_t table_bytes() const override { return kept_ ? kept_->bytes() : 0; }

  void run(const Buffers& buffers, const RunOptions& options) const override {
    const Workspace workspace =
        workspace_for(general_.work.operator_name, buffers, options, needed_bytes_);
    launch(job_for(buffers), buffers, workspace, options.stream);
  }

 private:
  // The schedule of a run on aligned tensors with ordinary strides.
  const portable::TaskSchedule& usual() const { return program_ ? program_->schedule : general_; }

  Job job_for(const Buffers& buffers) const {
    const bool wide = usual().is_wide_for(buffers);
    if (wide != usual().wide) return {.schedule = general_, .wide = true};
    return {usual(), program_ ? &*program_ : nullptr, wide, carried_.get(), kept_.get()};
  }

  portable::TaskSchedule general_;
  std::optional<lanes::Program> program_;
  int64_t needed_bytes_;
  std::unique_ptr<const lanes::LaunchTables> carried_;
  std::unique_ptr<KeptTables> kept_;
};

Admitted admitted(std::vector<Fact> facts, const portable::TaskSchedule& general,
                  std::optional<lanes::Program> program = std::nullopt) {
  auto kernel = std::make_shared<DeviceKernel>(general, std::move(program));
  facts.push_back({"tables_in", kernel->tables_place()});
  facts.push_back({std::string(kAlwaysNeedsWorkspace), kernel->always_needs_workspace()});
  return {std::move(facts), std::move(kernel)};
}

// A template that is forced runs despite its drawback.
template <lanes::Offer (*kOffer)(const Work&, const lanes::Limits&), bool kForced>
Admission admit_lanes(const Request& request) {
  lanes::Offer offer = kOffer(request.work, {clamped(device_threads(request), 1, INT32_MAX)});
  if (auto* reason = std::get_if<std::string>(&offer)) return Declined{std::move(*reason)};
  const auto& program = std::get<lanes::Program>(offer);
  if (!kForced && !program.drawback.empty()) return Declined{program.drawback};
  return admitted(program.facts(), portable::TaskSchedule(request.work, {}), program);
}

// For a long window of equal weights, unless a thread for each result would fill the device with
// adjacent loads.
std::optional<portable::Team> team_for(const Request& request) {
  const Work& work = request.work;
  if (!is_float(work.dtype) || !work.reducer() || work.reducer() == Reducer::winners) return {};
  const AxisMaps& maps = *work.maps();
  // A team shares out the rows and columns, and goes through the depth together.
  const double layer_taps = maps[1].mean_taps() * maps[2].mean_taps();
  if (layer_taps < kMinTeamTaps || !std::ranges::all_of(maps, &AxisMap::has_uniform_runs))
    return {};

  const int64_t element_bytes = size_of(work.dtype);
  const bool across_channels = work.layout == Layout::channels_last && work.result_channels > 1;
  const int64_t spare_threads = device_threads(request) / work.result_elements();
  const bool neighbours_share_sectors =
      across_channels ||
      (work.result_size[2] > 1 &&
       maps[2].sources_per_result() * static_cast<double>(element_bytes) < kSectorBytes);
  if (neighbours_share_sectors && spare_threads < 2) return {};
  if (!across_channels) {
    const bool takes_block = layer_taps >= 4 * kBlockThreads && spare_threads > kWarpThreads;
    return {{takes_block ? kBlockThreads : kWarpThreads, false}};
  }
  // As many members as fill the device, while adjacent threads still read whole sectors.
  const int64_t side_by_side = lesser(work.result_channels, kSectorBytes / element_bytes);
  const int64_t members =
      std::min({spare_threads, static_cast<int64_t>(layer_taps / 4), kBlockThreads / side_by_side});
  return {{static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(members))), true}};
}

// A team replaces a fast path, unless the template is forced, which is how a caller asks for the
// paths.
template <bool kForced>
Admission admit_simt(const Request& request) {
  const bool keeps_path = kForced && portable::path_of(request.work) != portable::Path::general;
  const std::optional<portable::Team> team = keeps_path ? std::nullopt : team_for(request);
  const portable::TaskSchedule schedule(request.work, {.team = team});
  std::vector<Fact> facts = schedule.facts();
  facts.push_back({"block_threads", int64_t{kBlockThreads}});
  facts.push_back({"threads_per_task", int64_t{team ? team->members : 1}});
  return admitted(std::move(facts), schedule);
}

template <bool kForced>
constexpr std::array kTemplates{Template{"columns", admit_lanes<lanes::offer_columns, kForced>},
                                Template{"tiles", admit_lanes<lanes::offer_tiles, kForced>},
                                Template{"teams", admit_lanes<lanes::offer_teams, kForced>},
                                Template{"simt", admit_simt<kForced>, Template::Standing::plain}};

constexpr std::array kDecisionTemplates{
    Template{"cells", admit_cells},
    Template{"simt", admit_plain_decision, Template::Standing::plain}};

constexpr std::array kImageTemplates{Template{"fixed_point", admit_image}};

// Throws for work that has none.
std::span<const Template> templates_for(const Work& work, bool is_forced) {
  using Templates = std::span<const Template>;
  const Templates general = is_forced ? kTemplates<true> : kTemplates<false>;
  const std::string_view name = work.operator_name;
  return std::visit(
      Overloaded{[&](const OneOf<WeightedSum, Maximum> auto&) { return general; },
                 [](const OneOf<ResizedDecision, ResizedLoss> auto&) {
                   return Templates(kDecisionTemplates);
                 },
                 [&](const Convolution&) {
                   if (work.direction == Direction::forward) return general;
                   fail(name, "the backward pass runs only on the CPU; on a GPU, use cuDNN's");
                 },
                 [&](const ResizedConvolution&) -> Templates {
                   fail(name,
                        "has no CUDA plan; take the products with cuBLAS or cuDNN, and then run "
                        "interpolate_taps");
                 },
                 [](const ImageResize&) { return Templates(kImageTemplates); },
                 [&](const Warping&) -> Templates { fail(name, "runs only on the CPU"); }},
      work.kind);
}

Decision decide(const Request& request, std::string_view forced_template) {
  // Stored plans may name this template, whose teams are now part of `simt`.
  if (forced_template == "big_window") forced_template = "simt";
  return choose(templates_for(request.work, !forced_template.empty()), Choice::first_admitted,
                request, forced_template);
}

std::vector<Fact> facts_of(const DeviceFigures& device) {
  return {{"device", device.name},
          {"cores", device.cores},
          {"threads_per_core", device.threads_per_core}};
}

std::vector<Fact> figures(const std::vector<Fact>& /*overrides*/) {
  const std::vector<DeviceFigures>& all = devices();
  return facts_of(all.empty() ? DeviceFigures{"H100 (profile)", 132, 2048}
                              : all.at(current_device()));
}

void check(const Problem& /*problem*/, const Work& work) { templates_for(work, false); }

}  // namespace

const Platform& platform_of(int device) {
  // The last is for a device that is not there, so that the run can say why.
  static const std::vector<Platform> platforms = [] {
    std::vector<Platform> all;
    for (const DeviceFigures& each : devices()) all.emplace_back("cuda", facts_of(each));
    all.emplace_back("cuda");
    return all;
  }();
  return device >= 0 && device < std::ssize(platforms) ? platforms[device] : platforms.back();
}

const Backend kBackend{.name = "cuda",
                       .runs_on = Device::Kind::cuda,
                       .figures = figures,
                       .decide = decide,
                       .check = check};

}  // namespace tilefold::cuda
