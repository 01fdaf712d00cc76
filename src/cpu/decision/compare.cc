// The `compare` template: whichever pipeline `interpolate` would take, and an epilogue.
#include <memory>
#include <utility>

#include "cpu/decision/epilogues.h"
#include "cpu/decision/planning.h"
#include "cpu/resample/planning/templates.h"
#include "cpu/resample/running/kernels.h"
#include "cpu/resample/running/pipeline.h"

namespace tilefold::cpu::decision {
namespace {

class CompareKernel final : public Kernel {
 public:
  CompareKernel(const Work& work, Target target, std::shared_ptr<const Kernel> resize)
      : work_(work),
        target_(target),
        resize_(std::move(resize)),
        pipeline_(*pipeline_of(*resize_)) {}

  void run(const Buffers& buffers, const RunOptions& options) const override {
    const Frame& frame = pipeline_.recipe().frame;
    const Stager source(buffers.source, source_shape_of(work_), work_.layout, frame.source_bytes(),
                        frame.source_extent());
    const Stager result(buffers.result, result_shape_of(work_), work_.layout, 1,
                        frame.result_extent());
    Epilogue compare =
        Epilogue::comparing(target_, work_.dtype, std::get<ResizedDecision>(work_.kind).threshold);
    pipeline_.run({&source, &result}, options, &compare);
  }

  int64_t table_bytes() const override { return pipeline_.table_bytes(); }

 private:
  Work work_;
  Target target_;
  std::shared_ptr<const Kernel> resize_;
  const Pipeline& pipeline_;
};

}  // namespace

Admission admit_compare(const Request& request) {
  const auto* decision = std::get_if<ResizedDecision>(&request.work.kind);
  if (decision == nullptr || decision->rule != ResizedDecision::Rule::threshold) {
    return Declined{"only takes a threshold"};
  }
  Work resize = request.work;
  resize.kind = WeightedSum{decision->resize};
  Admission best = Declined{"no vector template takes the resize in one round of tiles"};
  for (const auto admit : {admit_gather_all_hw, admit_gather_cut_h, admit_rows, admit_channels_last,
                           admit_small_window, cpu::admit_big_window}) {
    Admission admission = admit({request.problem, resize, request.platform}, std::nullopt);
    const auto* admitted = std::get_if<Admitted>(&admission);
    if (admitted == nullptr || pipeline_of(*admitted->kernel) == nullptr) continue;
    const auto* earlier = std::get_if<Admitted>(&best);
    if (earlier == nullptr || admitted->cost_ns < earlier->cost_ns) best = std::move(admission);
  }
  if (auto* admitted = std::get_if<Admitted>(&best)) {
    admitted->kernel = std::make_shared<CompareKernel>(request.work, target_of(request.platform),
                                                       admitted->kernel);
  }
  return best;
}

}  // namespace tilefold::cpu::decision
