// runtime.h for a build without nvcc.
#include "cuda/image_batch.h"
#include "cuda/runtime.h"
#include "ops/messages.h"

namespace tilefold::cuda {

const std::vector<DeviceFigures>& devices() {
  static const std::vector<DeviceFigures> kNone;
  return kNone;
}

int current_device() { return 0; }

void require_device(std::string_view operator_name, int index) {
  fail<std::runtime_error>(operator_name,
                           "cannot run on cuda:{}: this tilefold was built without CUDA; build it "
                           "again where nvcc 12 or later is on the PATH",
                           index);
}

void launch(const Job& job, const Buffers& buffers, const Workspace& /*workspace*/,
            void* /*stream*/) {
  require_device(job.schedule.work.operator_name, buffers.device.index);
}

void launch_decision(const DecisionProgram& program, KeptTables* /*kept*/, const Buffers& buffers,
                     const Workspace& /*workspace*/, void* /*stream*/) {
  require_device(program.work.operator_name, buffers.device.index);
}

void launch_images(const ImageBatch& batch, std::byte* /*workspace*/, void* /*stream*/) {
  require_device(batch.operator_name, batch.device.index);
}

}  // namespace tilefold::cuda
