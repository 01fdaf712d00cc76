// The stages at the ends of a chain whose links are channels-last and in the type of the sums,
// where the tensors are not. They convert and transpose in registers.
#pragma once

#include "cpu/engine/stage.h"
#include "cpu/kernels/convolution/folding/bias.h"
#include "cpu/kernels/convolution/planning.h"

namespace tilefold::cpu::folding {

// Each result is the source at the same position.
class CopyStage : public Stage {
 public:
  Tile sources_of(const Tile& tile) const override { return tile; }
  int64_t element_bytes() const override { return layer_.lane_bytes; }

 protected:
  CopyStage(const convolution::Layer& layer, const Strided& tensor);

  const convolution::Layer& layer_;
  const convolution::LayerView tensor_;
  const Copier widen_;
  const Copier narrow_;
};

// It writes each channel `repeats` times in a row.
class LoadStage final : public CopyStage {
 public:
  LoadStage(const convolution::Layer& layer, const Strided& source, int64_t repeats)
      : CopyStage(layer, source), repeats_(repeats) {}

  int64_t scratch_bytes(const Tile& /*tile*/, const Tile& /*sources*/) override { return 0; }
  void run(const StageCall& call) override;

 private:
  int64_t repeats_;
};

// An epilogue: it also adds the bias, if that has data.
class StoreStage final : public CopyStage {
 public:
  StoreStage(const convolution::Layer& layer, const Strided& result, const Strided& bias);

  int64_t scratch_bytes(const Tile& tile, const Tile& sources) override;
  int64_t source_slack(const Tile& /*tile*/, const Tile& /*sources*/) const override {
    return layer_.lanes;
  }
  void run(const StageCall& call) override;

 private:
  int64_t bias_copies(int64_t channels) const;
  void add_bias_in_link(const View& sums, std::byte* bias) const;
  void add_bias_into_result(const Tile& tile, const View& sums, const std::byte* bias) const;

  const Strided& bias_;
  BiasAdder add_bias_;
};

}  // namespace tilefold::cpu::folding
