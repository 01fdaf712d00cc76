#include "cpu/kernels/convolution/gradients/templates.h"

#include <array>
#include <utility>

#include "cpu/engine/plain_kernel.h"
#include "cpu/kernels/convolution/gradients/correlation.h"

namespace tilefold::cpu::gradients {
namespace {

// In scalars. Either gradient takes the same products.
Cost plain_cost(const Correlation& layer, const Platform& platform) {
  Cost cost(target_of(platform));
  cost.add(CostTerm::simt_tap,
           2 * static_cast<double>(layer.batch * product(layer.input_size)) *
               static_cast<double>(layer.geometry.groups * layer.inputs * layer.outputs *
                                   product(layer.geometry.kernel)));
  return cost;
}

// With vectors where the platform has them and a tile fits, and otherwise by the plain body.
struct ParameterGradient {
  ParameterGradient(const Correlation& given, const Platform& platform)
      : correlation(given),
        blocking(choose_blocking(given, platform)),
        plain_cores(useful_cores(plain_cost(given, platform).total_ns(),
                                 integer_figure(platform, "cores"))) {}

  void run(const portable::CorrelationBuffers& buffers, const RunOptions& options) const {
    if (buffers.result.data == nullptr) return;
    if (blocking) return correlate(correlation, *blocking, buffers, options);
    TaskLauncher{plain_cores, options}.tasks(portable::Correlate(correlation, buffers));
  }

  void describe(std::vector<Fact>& facts) const {
    facts.push_back({"weight_template", !blocking             ? "general"
                                        : blocking->depthwise ? "depthwise"
                                                              : "channels"});
    if (!blocking) return;
    const TileSize& tile = blocking->tiles.size;
    const TileSize& box = blocking->boxes.size;
    facts.push_back({"weight_tile", std::vector{tile[kWidth], tile[kChannels]}});
    facts.push_back({"weight_box", std::vector(box.begin(), box.begin() + kChannels)});
    facts.push_back({"weight_slabs", blocking->slabs()});
  }

  Correlation correlation;
  std::optional<Blocking> blocking;
  int64_t plain_cores;
};

struct GradientsKernel final : Kernel {
  GradientsKernel(const Request& request, std::shared_ptr<const Kernel> input_kernel)
      : of_input(std::move(input_kernel)),
        of_weight(Correlation::for_weight(request.work), request.platform),
        of_bias(Correlation::for_bias(request.work), request.platform) {}

  void run(const Buffers& buffers, const RunOptions& options) const override {
    if (buffers.result.data != nullptr) of_input->run(buffers, options);
    of_weight.run({buffers[kSavedInput], buffers.source, buffers[kWeightGradient]}, options);
    alignas(double) std::array<std::byte, sizeof(double)> one{};
    const Strided ones{one.data()};
    portable::AnyTensor(ones, of_bias.correlation.dtype).set_real(one.data(), 1.0);
    of_bias.run({ones, buffers.source, buffers[kBiasGradient]}, options);
  }
  std::shared_ptr<const detail::Packing> pack(const Strided& weight) const override {
    return of_input->pack(weight);
  }
  int64_t table_bytes() const override { return of_input->table_bytes(); }

  std::shared_ptr<const Kernel> of_input;
  ParameterGradient of_weight;
  ParameterGradient of_bias;
};

}  // namespace

Admission admit_general(const Request& request) {
  return admit_plain(request, plain_cost(Correlation::for_weight(request.work), request.platform),
                     run_body<portable::InputGradient>);
}

Admission with_parameters(const Request& request, Admission (*admit_input)(const Request&)) {
  // The other gradients of an empty batch are still written, as zeros.
  if (request.work.result_elements() == 0 && admit_input != admit_general)
    return Declined{"the input is empty"};
  Admission admission = admit_input(request);
  if (auto* admitted = std::get_if<Admitted>(&admission)) {
    const auto kernel = std::make_shared<GradientsKernel>(request, admitted->kernel);
    kernel->of_weight.describe(admitted->facts);
    admitted->kernel = kernel;
  }
  return admission;
}

}  // namespace tilefold::cpu::gradients
