#include "cuda/lanes/lane_frame.h"

#include <algorithm>

#include "portable/task_schedule.h"

namespace tilefold::portable::lanes {
namespace {

using Across = LaneFrame::Across;

int lanes_of(const Work& work) { return kPackBytes / size_of(work.dtype); }

bool has_inner_channels(const Work& work) {
  return work.layout == Layout::channels_last && work.result_channels > 1;
}

LaneFrame frame_across(Across across, const Work& work) {
  const int lanes = lanes_of(work);
  const int64_t dealt = across == Across::samples  ? work.batch
                        : across == Across::planes ? work.batch * work.result_channels
                                                   : work.result_channels;
  const int64_t share = ceil_divide(dealt, lanes);
  return {.across = across,
          .channels_last = has_inner_channels(work),
          .one_channel = work.result_channels == 1,
          .lanes = lanes,
          .used_lanes = static_cast<int>(ceil_divide(dealt, share)),
          .dealt = dealt,
          .samples = across == Across::samples  ? share
                     : across == Across::planes ? 1
                                                : work.batch,
          .groups = across == Across::samples ? work.result_channels : share};
}

// For tensors that allow neither packs nor one axis of planes: whichever wastes fewer lanes.
LaneFrame strided_frame(const Work& work) {
  const LaneFrame channels = frame_across(Across::channels, work);
  const LaneFrame samples = frame_across(Across::samples, work);
  // Lanes across inner channels leave gaps between the addresses of adjacent threads.
  const int64_t penalty = has_inner_channels(work) ? 2 : 1;
  return samples.samples * samples.groups < penalty * channels.samples * channels.groups ? samples
                                                                                         : channels;
}

}  // namespace

LaneFrame LaneFrame::planned(const Work& work) {
  if (!has_inner_channels(work)) return frame_across(Across::planes, work);
  if (work.result_channels % lanes_of(work) == 0) return frame_across(Across::packs, work);
  return strided_frame(work);
}

LaneFrame LaneFrame::of(const Work& work, const Buffers& buffers) {
  const LaneFrame frame = planned(work);
  const auto allows = [&](const Strided* tensor) {
    if (tensor->data == nullptr) return true;
    if (frame.across == Across::packs) return has_packs(*tensor, 1, frame.lanes);
    return frame.across != Across::planes || work.batch == 1 || work.result_channels == 1 ||
           tensor->strides[0] == work.result_channels * tensor->strides[1];
  };
  const std::array tensors{&buffers.source, &buffers.result, &buffers.indices()};
  return std::ranges::all_of(tensors, allows) ? frame : strided_frame(work);
}

int64_t LaneFrame::most_planes(const Work& work) {
  const LaneFrame dense = planned(work);
  const LaneFrame strided = strided_frame(work);
  return greater(dense.samples * dense.groups, strided.samples * strided.groups);
}

PerAxis5 LaneFrame::strides_of(const Strided& tensor) const {
  PerAxis5 strides = tensor.strides;
  if (across == Across::packs) strides[kGroupAxis] *= lanes;
  if (across == Across::planes && one_channel) strides[kGroupAxis] = strides[kSampleAxis];
  return strides;
}

int64_t LaneFrame::lane_offset(const Strided& tensor, int lane) const {
  const bool by_sample = across == Across::samples;
  const int64_t share = by_sample ? samples : groups;
  return lesser(lane * share, dealt - share) *
         strides_of(tensor)[by_sample ? kSampleAxis : kGroupAxis];
}

}  // namespace tilefold::portable::lanes
