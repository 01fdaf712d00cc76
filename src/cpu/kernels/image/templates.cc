#include "cpu/kernels/image/templates.h"

#include <algorithm>
#include <string>

#include "cpu/kernels/image/kernel.h"

namespace tilefold::cpu::image {
namespace {

// Beyond this, a band of a window's inputs would not fit a thread's memory.
constexpr int64_t kLongestVectorWindow = int64_t{1} << 14;

double cost_of(const Work& work, const ImageResize& resize, const Primitives& primitives) {
  const bool by_height = resize.height_first;
  const ImageAxis& first = by_height ? resize.height : resize.width;
  const ImageAxis& second = by_height ? resize.width : resize.height;
  const double lines = real(second.kept.size());
  const double first_lines = lines * std::min(second.step, real(longest_window(second)));
  const double line = real(work.batch * work.source_channels * first.kept.size());
  return primitives.cost_ns(first_lines * line, longest_window(first)) +
         primitives.cost_ns(lines * line, longest_window(second));
}

std::string passes_of(const ImageResize& resize) {
  if (resize.width.filter == ImageFilter::nearest) return "nearest";
  if (resize.width.only_shifts()) return resize.height.only_shifts() ? "none" : "height";
  if (resize.height.only_shifts()) return "width";
  return resize.height_first ? "height, width" : "width, height";
}

Admission admit(const Request& request, const Primitives& primitives) {
  const Work& work = request.work;
  const auto& resize = std::get<ImageResize>(work.kind);
  const double cost_ns = cost_of(work, resize, primitives);
  const int64_t cores = useful_cores(cost_ns / 4, integer_figure(request.platform, "cores"));

  std::vector<Fact> facts{
      {"resized", std::vector{resize.height.resized_size, resize.width.resized_size}},
      {"computed", std::vector{resize.height.kept.size(), resize.width.kept.size()}},
      {"picture", std::vector{resize.picture[0], resize.picture[1]}},
      {"passes", passes_of(resize)}};
  describe(sweep_of(work, primitives, false, cores).tiling, cores, facts);
  facts.push_back({"compute_ns", cost_ns});
  return Admitted{std::move(facts), make_kernel(work, primitives, cores), cost_ns};
}

}  // namespace

Admission admit_fixed_point(const Request& request) {
  const Target target = target_of(request.platform);
  if (target == Target::scalar) return Declined{"the target has no vectors"};
  const auto& resize = std::get<ImageResize>(request.work.kind);
  const int64_t window = greater(longest_window(resize.height), longest_window(resize.width));
  if (window > kLongestVectorWindow) {
    return decline("a window has {} inputs, and the most is {}", window, kLongestVectorWindow);
  }
  return admit(request, vector_primitives(target));
}

Admission admit_general(const Request& request) { return admit(request, scalar_primitives()); }

}  // namespace tilefold::cpu::image
