#include "cpu/kernels/decision/epilogues.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/decision/epilogues.cc"
#include <hwy/foreach_target.h>

#include "cpu/engine/simd-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {

using decision::Epilogue;

template <class Element>
void compare(const std::byte* from, int64_t count, std::byte* to, Epilogue::Parameters parameters) {
  const auto* values = reinterpret_cast<const Element*>(from);
  auto* flags = reinterpret_cast<Byte*>(to);
  if constexpr (std::is_same_v<Element, double>) {
    for (int64_t index = 0; index < count; ++index) {
      flags[index] = Byte{values[index] > parameters.threshold};
    }
  } else {
    const Tag<std::uint32_t> words;
    const auto threshold = hn::Set(Tag<float>(), static_cast<float>(parameters.threshold));
    const auto flag = [&](int64_t index) HWY_ATTR {
      const auto above = hn::RebindMask(words, hn::Gt(load(values + index), threshold));
      return hn::IfThenElseZero(above, hn::Set(words, 1));
    };
    int64_t index = 0;
    for (; index + kLanes<float> <= count; index += kLanes<float>)
      store(flag(index), flags + index);
    // The values are in scratch, which has room for a load past their end.
    if (index < count) store_first(flag(index), count - index, flags + index);
  }
}

template <class Code, class Result>
void decode(const std::byte* from, int64_t count, std::byte* to, Epilogue::Parameters parameters) {
  const auto* __restrict codes = reinterpret_cast<const Code*>(from);
  auto* __restrict results = reinterpret_cast<Result*>(to);
  if constexpr (sizeof(Result) >= sizeof(std::uint32_t)) {
    if (!parameters.codebook->labels.empty()) {
      const std::uint64_t* labels = parameters.codebook->labels.data();
      for (int64_t index = 0; index < count; ++index) {
        results[index] = static_cast<Result>(labels[codes[index]]);
      }
      return;
    }
  }
  const auto least = static_cast<Result>(parameters.codebook->least);
  for (int64_t index = 0; index < count; ++index) {
    results[index] = static_cast<Result>(least + static_cast<Result>(codes[index]));
  }
}

template <class Code>
Epilogue::Function decoder_to(int64_t result_bytes) {
  if (result_bytes == 1) return decode<Code, std::uint8_t>;
  if (result_bytes == 2) return decode<Code, std::uint16_t>;
  return result_bytes == 4 ? decode<Code, std::uint32_t> : decode<Code, std::uint64_t>;
}

}  // namespace

Epilogue::Function comparer(DType dtype) {
  if (dtype == DType::float16) return compare<Float16>;
  if (dtype == DType::bfloat16) return compare<BFloat16>;
  return dtype == DType::float32 ? compare<float> : compare<double>;
}

Epilogue::Function decoder(int64_t code_bytes, int64_t result_bytes) {
  return code_bytes == 4 ? decoder_to<std::uint32_t>(result_bytes)
                         : decoder_to<std::uint64_t>(result_bytes);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace tilefold::cpu::decision {

void sort_distinct(std::vector<std::uint64_t>& labels) {
  std::ranges::sort(labels);
  labels.erase(std::unique(labels.begin(), labels.end()), labels.end());
}

int32_t rank_of(const std::vector<std::uint64_t>& sorted, std::uint64_t label) {
  const auto rank = std::ranges::lower_bound(sorted, label) - sorted.begin();
  // Within the list even if another thread has changed the label since.
  return static_cast<int32_t>(lesser(rank, std::ssize(sorted) - 1));
}

Epilogue Epilogue::comparing(Target target, DType dtype, double threshold) {
  return {TILEFOLD_FOR_TARGET(target, comparer)(dtype), {threshold, nullptr}, 1};
}

Epilogue Epilogue::decoding(Target target, int64_t code_bytes, int64_t result_bytes,
                            const Codebook& codebook) {
  return {
      TILEFOLD_FOR_TARGET(target, decoder)(code_bytes, result_bytes), {0, &codebook}, result_bytes};
}

void Epilogue::run(const StageCall& call) {
  // The source is a link, so it is dense. Take as many of the result's axes at once as are too.
  const View& result = call.result.view;
  TileSize counts = result.extent;
  int64_t run = 1;
  for (int axis = kChannels; axis >= kPlanes; --axis) {
    if (counts[axis] > 1 && result.strides[axis] != run) break;
    run *= counts[axis];
    counts[axis] = 1;
  }
  const std::byte* from = call.source.view.data;
  for (int64_t plane = 0; plane < counts[kPlanes]; ++plane) {
    for (int64_t z = 0; z < counts[kDepth]; ++z) {
      for (int64_t y = 0; y < counts[kHeight]; ++y) {
        for (int64_t x = 0; x < counts[kWidth]; ++x) {
          const int64_t offset = plane * result.strides[kPlanes] + z * result.strides[kDepth] +
                                 y * result.strides[kHeight] + x * result.strides[kWidth];
          function_(from, run, result.data + offset * result_bytes_, parameters_);
          from += run * call.source.element_bytes;
        }
      }
    }
  }
}

}  // namespace tilefold::cpu::decision
#endif
