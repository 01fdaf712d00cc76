#include "cpu/engine/plain_kernel.h"

#include <memory>

namespace tilefold::cpu {
namespace {

class PlainKernel final : public Kernel {
 public:
  PlainKernel(const Work& work, int64_t cores, PlainRun run)
      : work_(work), cores_(cores), run_(run) {}

  void run(const Buffers& buffers, const RunOptions& options) const override {
    run_(work_, buffers, {cores_, options});
  }

 private:
  Work work_;
  int64_t cores_;
  PlainRun run_;
};

}  // namespace

Admitted admit_plain(const Request& request, const Cost& cost, PlainRun run) {
  const int64_t cores = useful_cores(cost.total_ns(), integer_figure(request.platform, "cores"));
  std::vector<Fact> facts{{"cores", cores}, {"index_bits", int64_t{64}}};
  cost.describe(cores, facts);
  return {std::move(facts), std::make_shared<PlainKernel>(request.work, cores, run),
          cost.total_ns()};
}

}  // namespace tilefold::cpu
