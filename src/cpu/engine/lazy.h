// A value that a shared plan builds on first use.
#pragma once

#include <atomic>
#include <memory>

namespace tilefold::cpu {

// Threads that race to the first use each build it and all but one throw theirs away, so that no
// lock can be left held across a fork.
template <class Value>
class Lazy {
 public:
  Lazy() = default;
  Lazy(const Lazy&) = delete;
  Lazy& operator=(const Lazy&) = delete;
  ~Lazy() { delete value_.load(); }

  template <class... Arguments>
  const Value& get(const Arguments&... arguments) const {
    const Value* value = value_.load(std::memory_order_acquire);
    if (value != nullptr) return *value;
    auto built = std::make_unique<const Value>(arguments...);
    return value_.compare_exchange_strong(value, built.get()) ? *built.release() : *value;
  }
  // Null before the first `get`.
  const Value* if_built() const { return value_.load(std::memory_order_acquire); }

 private:
  mutable std::atomic<const Value*> value_{nullptr};
};

}  // namespace tilefold::cpu
