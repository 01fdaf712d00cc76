// The two passes of a photograph's resize, in the integer arithmetic of ops/image_weights.h.
#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "cuda/device_scope.cuh"
#include "cuda/image_batch.h"
#include "cuda/launcher.cuh"
#include "cuda/runtime.h"

namespace tilefold::cuda {
namespace {

// A byte for each channel, the first in the lowest.
using Pixel = std::uint32_t;

struct ImageCall {
  const ImageJob* jobs;
  const int32_t* tables;
  Pixel* middle;
  int count;

  // The image that this block of the first or the second launch serves.
  __device__ const ImageJob& job_of_block(int launch) const {
    int low = 0;
    for (int high = count - 1; low < high;) {
      const int half = high - (high - low) / 2;
      if (jobs[half].first_blocks[launch] <= static_cast<int>(blockIdx.x)) {
        low = half;
      } else {
        high = half - 1;
      }
    }
    return jobs[low];
  }
  __device__ ImageWindow window(const ImagePass& pass, int position) const {
    return reinterpret_cast<const ImageWindow*>(tables + pass.table_at)[position];
  }
};

__device__ int channel_of(Pixel pixel, int channel) { return pixel >> 8 * channel & 0xFFU; }

struct PixelSum {
  std::array<int, kMaxImageChannels> sums{};

  __device__ void add(int weight, Pixel pixel) {
    TILEFOLD_UNROLL
    for (int channel = 0; channel < kMaxImageChannels; ++channel) {
      sums[channel] += weight * channel_of(pixel, channel);
    }
  }
  __device__ Pixel rounded(int shift) const {
    Pixel pixel = 0;
    TILEFOLD_UNROLL
    for (int channel = 0; channel < kMaxImageChannels; ++channel) {
      const int value = (sums[channel] + (1 << (shift - 1))) >> shift;
      pixel |= static_cast<Pixel>(value < 0 ? 0 : value > 255 ? 255 : value) << 8 * channel;
    }
    return pixel;
  }
};

// Replaces each colour by `change(colour, alpha)`. Alpha is the last channel.
template <class Change>
__device__ Pixel with_colours(Pixel pixel, int channels, const Change& change) {
  const int alpha = channel_of(pixel, channels - 1);
  Pixel changed = static_cast<Pixel>(alpha) << 8 * (channels - 1);
  for (int channel = 0; channel < channels - 1; ++channel) {
    changed |= static_cast<Pixel>(change(channel_of(pixel, channel), alpha)) << 8 * channel;
  }
  return changed;
}

// Both round as Pillow does. A clear pixel keeps its colour.
__device__ Pixel premultiplied(Pixel pixel, int channels) {
  return with_colours(pixel, channels, [](int colour, int alpha) {
    const int product = colour * alpha + 128;
    return (product + (product >> 8)) >> 8;
  });
}
__device__ Pixel unpremultiplied(Pixel pixel, int channels) {
  return with_colours(pixel, channels, [](int colour, int alpha) {
    return alpha == 0 ? colour : lesser(255 * colour / alpha, 255);
  });
}

// The inputs of each line that shared memory holds at once. The odd pitch gives each line its own
// bank.
constexpr int kStagedInputs = 160;
constexpr int kStagedPitch = kStagedInputs + 1;
constexpr int kImageWarps = kImageThreads / kImageTile;

// A warp's lanes are 32 lines at one position, so they share their weights.
__global__ void __launch_bounds__(kImageThreads, 2) resize_lines(const ImageCall call) {
  constexpr int kTurns = kImageTile / kImageWarps;
  auto* const staged = reinterpret_cast<Pixel*>(shared_memory);
  const ImageJob& job = call.job_of_block(0);
  const ImagePass pass = job.first;
  const int lane = threadIdx.x % kImageTile;
  const int warp = threadIdx.x / kImageTile;
  const int tiles_across = (pass.positions + kImageTile - 1) / kImageTile;
  const int tile = blockIdx.x - job.first_blocks[0];
  const int first_line = tile / tiles_across * kImageTile;
  const int first_position = tile % tiles_across * kImageTile;
  const auto lines = static_cast<int>(lesser(job.lines - first_line, kImageTile));
  const auto positions = static_cast<int>(lesser(pass.positions - first_position, kImageTile));

  // Copies, which the stores to shared memory cannot alias.
  const int channels = job.channels;
  const bool premultiplies = job.premultiplies;
  const int64_t line_stride = job.line_stride;
  const int64_t input_stride = job.input_stride;
  const int64_t channel_stride = job.channel_stride;
  const std::uint8_t* const source = job.source + (job.first_line + first_line) * line_stride;
  // While a block stages its inputs, adjacent lanes read adjacent pixels.
  const bool lanes_are_lines = std::abs(line_stride) < std::abs(input_stride);

  std::array<PixelSum, kTurns> sums;
  const int end = call.window(pass, first_position + positions - 1).end;
  for (int begin = call.window(pass, first_position).begin; begin < end; begin += kStagedInputs) {
    const auto inputs = static_cast<int>(lesser(end - begin, kStagedInputs));
    TILEFOLD_KEEP_LOOP
    for (int piece = 0; piece < inputs; piece += kImageTile) {
      std::array<Pixel, kTurns> pixels{};
      const auto line_of = [&](int turn) {
        return lanes_are_lines ? lane : warp + turn * kImageWarps;
      };
      const auto input_of = [&](int turn) {
        return piece + (lanes_are_lines ? warp + turn * kImageWarps : lane);
      };
      TILEFOLD_UNROLL
      for (int turn = 0; turn < kTurns; ++turn) {
        // Past the last line or input, that one repeats, so that no load waits behind a branch.
        const std::uint8_t* const bytes =
            source + lesser(line_of(turn), lines - 1) * line_stride +
            (begin + lesser(input_of(turn), inputs - 1)) * input_stride;
        TILEFOLD_UNROLL
        for (int channel = 0; channel < kMaxImageChannels; ++channel) {
          if (channel < channels)
            pixels[turn] |= Pixel{__ldg(bytes + channel * channel_stride)} << 8 * channel;
        }
      }
      TILEFOLD_UNROLL
      for (int turn = 0; turn < kTurns; ++turn) {
        staged[line_of(turn) * kStagedPitch + input_of(turn)] =
            premultiplies ? premultiplied(pixels[turn], channels) : pixels[turn];
      }
    }
    __syncthreads();
    TILEFOLD_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      if (warp + turn * kImageWarps >= positions) break;
      const ImageWindow window = call.window(pass, first_position + warp + turn * kImageWarps);
      const auto first = static_cast<int>(greater(window.begin, begin));
      const auto taps = static_cast<int>(lesser(window.end, begin + inputs)) - first;
      const int64_t weights = pass.table_at + window.weights + first - window.begin;
      for (int tap = 0; tap < taps; ++tap) {
        sums[turn].add(__ldg(call.tables + weights + tap),
                       staged[lane * kStagedPitch + first - begin + tap]);
      }
    }
    __syncthreads();
  }

  // Through shared memory again, so that adjacent lanes write adjacent pixels.
  TILEFOLD_UNROLL
  for (int turn = 0; turn < kTurns; ++turn) {
    staged[lane * kStagedPitch + warp + turn * kImageWarps] = sums[turn].rounded(pass.shift);
  }
  __syncthreads();
  for (int line = warp; line < lines && lane < positions; line += kImageWarps) {
    call.middle[job.middle_at + int64_t{first_line + line} * pass.positions + first_position +
                lane] = staged[line * kStagedPitch + lane];
  }
}

// Where the values of one pixel go: `frames` for each channel, all `step` bytes apart.
struct PixelPlace {
  std::byte* first;
  int64_t step;
};

__device__ PixelPlace place_of(const ImageJob& job, int y, int x) {
  const auto [side, merge, frames] = job.patches;
  if (side == 0) return {job.result.at(0, 0, {0, y, x}), job.result.stride(1)};
  const int block = side * merge;
  const int64_t earlier_blocks = int64_t{y / block} * (job.width / block) + x / block;
  const int64_t patch = (earlier_blocks * merge + y % block / side) * merge + x % block / side;
  return {job.result.at(0, 0, {0, patch, y % side * side + x % side}),
          side * side * job.result.stride(4)};
}

// A thread for each pixel of the result: the second pass or the border, and then normalization.
__global__ void __launch_bounds__(kImageThreads, 4) finish_images(const ImageCall call) {
  const ImageJob& job = call.job_of_block(1);
  const int64_t place = int64_t{blockIdx.x - job.first_blocks[1]} * kImageThreads + threadIdx.x;
  const int64_t y = place / job.width;
  const int64_t x = place % job.width;
  if (y >= job.height) return;
  const auto row = static_cast<int>(y - job.top);
  const auto column = static_cast<int>((job.flips ? job.picture_width - 1 - x : x) - job.left);
  const int along = job.height_first ? row : column;
  const int across = job.height_first ? column : row;

  const bool is_in_picture = y < job.picture_height && x < job.picture_width;
  Pixel pixel = is_in_picture ? job.fill * 0x01010101U : 0;
  if (along >= 0 && along < job.first.positions && across >= 0 && across < job.second.positions) {
    const ImageWindow window = call.window(job.second, across);
    const int32_t* const weights = call.tables + job.second.table_at + window.weights;
    const int64_t pitch = job.first.positions;
    const Pixel* const inputs =
        call.middle + job.middle_at + (window.begin - job.first_line) * pitch + along;
    PixelSum sum;
    for (int tap = 0; tap < window.end - window.begin; ++tap)
      sum.add(weights[tap], inputs[tap * pitch]);
    pixel = sum.rounded(job.second.shift);
    if (job.premultiplies) pixel = unpremultiplied(pixel, job.channels);
  }

  auto [address, step] = place_of(job, static_cast<int>(y), static_cast<int>(x));
  TILEFOLD_KEEP_LOOP
  for (int channel = 0; channel < job.channels; ++channel) {
    const int value = channel_of(pixel, channel);
    const double scale = job.scale[channel];
    const double bias = is_in_picture ? job.bias[channel] : 0;
    TILEFOLD_KEEP_LOOP
    for (int frame = 0; frame < job.patches.frames; ++frame, address += step) {
      if (job.result.dtype() == DType::uint8) {
        *address = static_cast<std::byte>(value);
      } else if (job.result.dtype() == DType::float64) {
        job.result.set_real(address, value * scale + bias);
      } else {
        job.result.set_real(address, fmaf(static_cast<float>(value), static_cast<float>(scale),
                                          static_cast<float>(bias)));
      }
    }
  }
}

using CarriedWords = std::array<int32_t, 1000>;

__global__ void __launch_bounds__(1024)
    store_words(const __grid_constant__ CarriedWords words, int count, int32_t* to) {
  if (static_cast<int>(threadIdx.x) < count) to[threadIdx.x] = words[threadIdx.x];
}

// A graph would read the host's memory at each replay, so there launches carry the words.
void upload(const std::vector<int32_t>& words, int32_t* to, const DeviceLauncher& launcher) {
  CarriedWords carried{};
  if (words.size() > carried.size() && !launcher.is_captured()) {
    // CUDA has read pageable memory by the time that this call returns.
    return launcher.check(cudaMemcpyAsync(to, words.data(), words.size() * sizeof(int32_t),
                                          cudaMemcpyHostToDevice, launcher.stream));
  }
  for (std::size_t first = 0; first < words.size(); first += carried.size()) {
    const auto count = static_cast<int>(lesser(words.size() - first, carried.size()));
    std::copy_n(&words[first], count, carried.begin());
    launcher.launch(store_words, 1, 1024, 0, carried, count, to + first);
  }
}

}  // namespace

void launch_images(const ImageBatch& batch, std::byte* workspace, void* stream) {
  const DeviceLauncher launcher{batch.operator_name, batch.device.index,
                                static_cast<cudaStream_t>(stream)};
  const DeviceScope scope(launcher);
  const std::size_t job_words = batch.jobs.size() * sizeof(ImageJob) / sizeof(int32_t);
  std::vector<int32_t> words(job_words);
  std::memcpy(words.data(), batch.jobs.data(), job_words * sizeof(int32_t));
  words.insert(words.end(), batch.tables.begin(), batch.tables.end());
  auto* const start = reinterpret_cast<int32_t*>(workspace);
  upload(words, start, launcher);

  const ImageCall call{reinterpret_cast<const ImageJob*>(start), start + job_words,
                       reinterpret_cast<Pixel*>(start + words.size()),
                       static_cast<int>(batch.jobs.size())};
  if (batch.blocks[0] > 0) {
    launcher.launch(resize_lines, static_cast<unsigned>(batch.blocks[0]), kImageThreads,
                    kImageTile * kStagedPitch * sizeof(Pixel), call);
  }
  launcher.launch(finish_images, static_cast<unsigned>(batch.blocks[1]), kImageThreads, 0, call);
}

}  // namespace tilefold::cuda
