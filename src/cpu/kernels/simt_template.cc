#include "cpu/kernels/simt_template.h"

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "cpu/engine/cost.h"
#include "cpu/engine/threads.h"
#include "portable/dispatch.h"

namespace tilefold::portable {
namespace {

// Flattened, since with so many bodies in one file the compiler runs out of its budget to inline.
template <class Body>
__attribute__((flatten)) void run_tasks(const Body& shared, Range tasks) {
  const Body body = shared;  // No store can alias a local, so its fields stay in registers.
  for (int64_t task = tasks.begin; task < tasks.end; ++task) body(task);
}

class HostLauncher {
 public:
  HostLauncher(int64_t cores, const RunOptions& options) : cores_(cores), options_(options) {}

  template <class Body>
  void tasks(const Body& body) const {
    cpu::parallel_for(body.grid.tasks(), cores_, options_,
                      [&body](Range tasks) { run_tasks(body, tasks); });
  }

 private:
  int64_t cores_;
  const RunOptions& options_;
};

class TableMemory {
 public:
  explicit TableMemory(int64_t bytes = 0) : packs_(bytes / kPackBytes) {}
  std::byte* data() { return reinterpret_cast<std::byte*>(packs_.data()); }

 private:
  std::vector<Pack<std::byte, kPackBytes>> packs_;
};

class HostKernel final : public Kernel {
 public:
  HostKernel(const TaskSchedule& schedule, int64_t cores) : schedule_(schedule), cores_(cores) {}

  void run(const Buffers& buffers, const RunOptions& options) const override {
    const HostLauncher launcher(cores_, options);
    if (schedule_.slabs() > 1 || schedule_.is_wide_for(buffers) != schedule_.wide) {
      run_slabs(schedule_, buffers, TableMemory(schedule_.table_bytes).data(), launcher);
      return;
    }
    std::call_once(filled_, [&] {
      tables_ = TableMemory(schedule_.table_bytes);
      fill_tables(schedule_, 0, tables_.data(), schedule_.wide, HostLauncher(1, options));
    });
    run_slab(schedule_, buffers, schedule_.wide, 0, tables_.data(), launcher);
  }

  int64_t table_bytes() const override { return schedule_.slabs() > 1 ? 0 : schedule_.table_bytes; }

 private:
  TaskSchedule schedule_;
  int64_t cores_;
  mutable std::once_flag filled_;
  mutable TableMemory tables_;
};

}  // namespace

}  // namespace tilefold::portable

namespace tilefold::cpu {

Admitted admit_simt_with(const Request& request, const portable::Options& options) {
  const portable::TaskSchedule schedule(request.work, options);
  using enum cpu::CostTerm;
  const bool convolves = std::holds_alternative<Convolution>(request.work.kind);
  const auto results = static_cast<double>(request.work.result_elements());
  cpu::Cost cost(cpu::target_of(request.platform));
  cost.add(convolves ? simt_convolution_result : simt_result, results);
  cost.add(simt_tap, results * schedule.mean_taps());
  const double cost_ns = cost.total_ns();
  const int64_t cores = cpu::useful_cores(cost_ns, integer_figure(request.platform, "cores"));
  std::vector<Fact> facts = schedule.facts();
  facts.push_back({"cores", cores});
  cost.describe(cores, facts);
  if (request.alternative) cost.describe_counts(facts);
  return {std::move(facts), std::make_shared<portable::HostKernel>(schedule, cores), cost_ns};
}

Admission admit_simt(const Request& request) { return admit_simt_with(request, {}); }

}  // namespace tilefold::cpu
