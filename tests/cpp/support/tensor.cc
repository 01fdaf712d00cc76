#include "support/tensor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <numeric>
#include <stdexcept>

#include "support/numbers.h"

namespace tilefold::test {
namespace {

using std::int64_t;

constexpr std::byte kErased{0x7B};

Shape strides_for(const Shape& shape, Strides kind, Layout layout, int channel_axis) {
  std::vector<int> outer_to_inner(shape.size());
  std::iota(outer_to_inner.begin(), outer_to_inner.end(), 0);
  if (kind == Strides::transposed) {
    std::reverse(outer_to_inner.begin(), outer_to_inner.end());
  } else if ((layout == Layout::channels_last) != (kind == Strides::other_layout) &&
             channel_axis >= 0 && channel_axis < shape.size()) {
    const auto channels = outer_to_inner.begin() + channel_axis;
    std::rotate(channels, channels + 1, outer_to_inner.end());
  }
  Shape strides = shape;
  int64_t step = kind == Strides::sliced ? 2 : 1;
  for (int place = shape.size() - 1; place >= 0; --place) {
    const int axis = outer_to_inner[place];
    if (kind == Strides::expanded && (shape.size() - axis) % 2 == 1) {
      strides[axis] = 0;
      continue;
    }
    strides[axis] = kind == Strides::flipped ? -step : step;
    step *= std::max<int64_t>(shape[axis], 1);
    if (kind == Strides::cropped || kind == Strides::sliced) step += 3;
  }
  return strides;
}

// `memcpy` with a size that is known only at run time would dominate the tests' time.
void copy_element(const void* from, int bytes, void* to) {
  if (bytes == 1) std::memcpy(to, from, 1);
  if (bytes == 2) std::memcpy(to, from, 2);
  if (bytes == 4) std::memcpy(to, from, 4);
  if (bytes == 8) std::memcpy(to, from, 8);
}

bool all_are(const std::byte* begin, const std::byte* end, std::byte value) {
  return begin == end || (*begin == value && std::memcmp(begin, begin + 1, end - begin - 1) == 0);
}

}  // namespace

struct Tensor::Pages {
  explicit Pages(int64_t bytes) : page(sysconf(_SC_PAGESIZE)), size((bytes / page + 1) * page) {
    void* mapping = mmap(nullptr, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) throw std::bad_alloc();
    begin = static_cast<std::byte*>(mapping) + page;
    if (mprotect(begin, size, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { munmap(begin - page, size + 2 * page); }

  int64_t page;
  int64_t size;
  std::byte* begin = nullptr;
};

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

Tensor::Tensor(DType dtype, const Shape& shape, const Arrangement& arrangement, Layout layout,
               int channel_axis)
    : view_{.dtype = dtype,
            .shape = shape,
            .strides = strides_for(shape, arrangement.strides, layout, channel_axis)},
      offsets_{0} {
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int64_t step = view_.strides[axis] * size_of(dtype);
    std::vector<int64_t> longer;
    longer.reserve(offsets_.size() * shape[axis]);
    for (const int64_t offset : offsets_) {
      for (int64_t index = 0; index < shape[axis]; ++index) longer.push_back(offset + index * step);
    }
    offsets_ = std::move(longer);
  }
  const int64_t last = offsets_.empty() ? 0 : offsets_.back();
  const int64_t bytes = offsets_.empty() ? 0 : std::abs(last) + size_of(dtype);
  const int64_t shift = arrangement.misaligned ? 1 : 0;
  pages_ = std::make_shared<Pages>(bytes + shift);
  std::memset(pages_->begin, static_cast<int>(filler_), pages_->size);
  const int64_t lowest = arrangement.guard_first ? shift : pages_->size - bytes - shift;
  view_.data = pages_->begin + lowest - std::min<int64_t>(last, 0);
}

std::vector<std::uint64_t> Tensor::bits() const {
  const int bytes = size_of(view_.dtype);
  const auto* data = static_cast<const std::byte*>(view_.data);
  std::vector<std::uint64_t> all(size());
  for (int64_t at = 0; at < size(); ++at) copy_element(data + offsets_[at], bytes, &all[at]);
  return all;
}

std::vector<double> Tensor::values() const {
  std::vector<double> all;
  all.reserve(size());
  for (const std::uint64_t element : bits()) all.push_back(decode(view_.dtype, element));
  return all;
}

void Tensor::set_bits(const std::vector<std::uint64_t>& bits) {
  if (bits.size() != offsets_.size()) throw std::logic_error("the wrong number of elements");
  const int bytes = size_of(view_.dtype);
  auto* data = static_cast<std::byte*>(view_.data);
  for (int64_t at = 0; at < size(); ++at) copy_element(&bits[at], bytes, data + offsets_[at]);
}

void Tensor::set_values(const std::vector<double>& values) {
  std::vector<std::uint64_t> all;
  all.reserve(values.size());
  for (const double value : values) all.push_back(encode(view_.dtype, value));
  set_bits(all);
}

void Tensor::erase() {
  filler_ = kErased;
  std::memset(pages_->begin, static_cast<int>(filler_), pages_->size);
}

bool Tensor::is_erased() const {
  return all_are(pages_->begin, pages_->begin + pages_->size, kErased);
}

bool Tensor::only_elements_written() const {
  std::vector<std::byte> copy(pages_->begin, pages_->begin + pages_->size);
  std::byte* data = copy.data() + (static_cast<std::byte*>(view_.data) - pages_->begin);
  const std::uint64_t filler = 0x0101010101010101U * static_cast<std::uint64_t>(filler_);
  const int bytes = size_of(view_.dtype);
  for (const int64_t offset : offsets_) copy_element(&filler, bytes, data + offset);
  return all_are(copy.data(), copy.data() + copy.size(), filler_);
}

}  // namespace tilefold::test
