// Times each fast path of `simt` against its `general` path on one CPU thread, in float32 and
// channels-first, and prints a Markdown table.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <random>
#include <vector>

#include "cpu/kernels/simt_template.h"
#include "portable/task_schedule.h"

namespace tilefold {
namespace {

// The gradient has rows x columns, and the result height x width.
struct Case {
  int64_t planes, height, width, rows, columns;
};

constexpr Case kCases[] = {
    {512, 1, 97, 53, 29},  {512, 1, 500, 1, 77},  {256, 13, 131, 47, 3},  {256, 31, 64, 45, 4},
    {64, 3, 7, 5000, 2},   {64, 2, 16, 2500, 2},  {512, 19, 15, 171, 2},  {512, 40, 4, 57, 2},
    {1024, 2, 75, 24, 11}, {1024, 2, 20, 24, 20}, {256, 11, 45, 150, 13}, {256, 30, 30, 41, 17},
    {256, 45, 9, 13, 111}, {256, 20, 20, 9, 83},
};
constexpr int kRepeats = 25;

Strided planes_of(std::vector<float>& data, int64_t height, int64_t width) {
  return {reinterpret_cast<std::byte*>(data.data()), {0, height * width, 0, width, 1}};
}

class Side {
 public:
  Side(const Request& request, const portable::Options& options, const Strided& gradient)
      : kernel_(cpu::admit_simt_with(request, options).kernel),
        result_(request.work.result_elements()) {
    buffers_.source = gradient;
    buffers_.result = planes_of(result_, request.work.result_size[1], request.work.result_size[2]);
  }

  void run() {
    const std::clock_t start = std::clock();
    kernel_->run(buffers_, {.threads = 1});
    best_us_ = std::min(best_us_, 1e6 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  double best_us() const { return best_us_; }
  const std::vector<float>& result() const { return result_; }

 private:
  std::shared_ptr<const Kernel> kernel_;
  std::vector<float> result_;
  Buffers buffers_;
  double best_us_ = INFINITY;
};

bool print_row(const Case& shape) {
  const Problem problem{.op = AdaptiveAvgPool{{shape.rows, shape.columns}},
                        .input_shape = {1, shape.planes, shape.height, shape.width},
                        .direction = Direction::backward};
  const Work work = make_work(problem);
  const Platform platform;
  std::vector<float> values(work.source_elements());
  std::mt19937 generator;  // NOLINT(bugprone-random-generator-seed): the same data each time.
  std::ranges::generate(values,
                        [&] { return std::uniform_real_distribution(1.F, 2.F)(generator); });
  const Strided gradient = planes_of(values, shape.rows, shape.columns);

  Side general({problem, work, platform}, {.fast_paths = false}, gradient);
  Side fast({problem, work, platform}, {}, gradient);
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    general.run();
    fast.run();
  }
  const auto close = [](float a, float b) { return std::abs(a - b) <= 4e-6F * b; };
  if (!std::ranges::equal(fast.result(), general.result(), close)) {
    fmt::print(stderr, "{} disagrees with general\n", portable::path_name(work));
    return false;
  }
  fmt::print("| `{}` | {}x{}x{} | {}x{} | {:.0f} | {:.0f} | {:.2f}x |\n", portable::path_name(work),
             shape.planes, shape.height, shape.width, shape.rows, shape.columns, general.best_us(),
             fast.best_us(), general.best_us() / fast.best_us());
  return true;
}

}  // namespace
}  // namespace tilefold

int main() {
  fmt::print("| Path | Input | Output size | `general`, us | Path, us | Gain |\n");
  fmt::print("|---|---|---|--:|--:|--:|\n");
  return std::ranges::all_of(tilefold::kCases, tilefold::print_row) ? EXIT_SUCCESS : EXIT_FAILURE;
}
