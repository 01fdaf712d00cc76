// Stages that turn each element of a finished tile into one of the result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cpu/engine/stage.h"
#include "cpu/engine/target.h"

namespace tilefold::cpu::decision {

// What a tile's small integers stand for: `labels[code]`, or if there are none, `least + code`.
struct Codebook {
  std::uint64_t least = 0;
  std::vector<std::uint64_t> labels;
};

void sort_distinct(std::vector<std::uint64_t>& labels);
// Where a label stands in such a list.
int32_t rank_of(const std::vector<std::uint64_t>& sorted, std::uint64_t label);

class Epilogue final : public Stage {
 public:
  // Each value above the threshold becomes the byte 1, and any other 0.
  static Epilogue comparing(Target target, DType dtype, double threshold);
  // Codes of `code_bytes` become integers of `result_bytes`. The codebook may change between tiles.
  static Epilogue decoding(Target target, int64_t code_bytes, int64_t result_bytes,
                           const Codebook& codebook);

  Tile sources_of(const Tile& tile) const override { return tile; }
  int64_t scratch_bytes(const Tile& /*tile*/, const Tile& /*sources*/) override { return 0; }
  int64_t element_bytes() const override { return result_bytes_; }
  void run(const StageCall& call) override;

  struct Parameters {
    double threshold;
    const Codebook* codebook;
  };
  using Function = void (*)(const std::byte* from, int64_t count, std::byte* to, Parameters);

 private:
  Epilogue(Function function, Parameters parameters, int64_t result_bytes)
      : function_(function), parameters_(parameters), result_bytes_(result_bytes) {}

  Function function_;
  Parameters parameters_;
  int64_t result_bytes_;
};

}  // namespace tilefold::cpu::decision
