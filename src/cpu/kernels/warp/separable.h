// The shortcut for a matrix that only scales, shifts, flips and swaps axes.
//
// Such a warp is a resize, so a run hands it to a second plan, on axis maps. Flips and swaps become
// the result's strides. A map repeats the edge or finds zeros there. Under another border, the
// results whose taps leave the input are then computed again, as a *shell* of up to six thin boxes.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "cpu/kernels/warp/passes.h"
#include "plan/policy.h"

namespace tilefold::cpu::warp {

class Separable {
 public:
  static bool may_serve(const Work& work);
  explicit Separable(const Request& request)
      : problem_(request.problem), platform_(request.platform) {}

  // Returns the shell that is left to do; or none, if it did nothing because of this matrix.
  std::optional<std::vector<WarpBox>> run(const Pass& pass) const;
  int64_t table_bytes() const;

 private:
  struct Resize;
  std::shared_ptr<const Resize> latest() const;
  std::shared_ptr<const Resize> plan_resize(const Pass& pass, const WarpMatrix& matrix) const;

  Problem problem_;
  Platform platform_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Resize> latest_;  // A scan's channels and volumes share a matrix.
};

}  // namespace tilefold::cpu::warp
