// A platform is data: the hardware figures that the planner reads.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace tilefold {

/// A named value: a platform's figure, or something that a plan decided.
struct Fact {
  /// `std::monostate` means unknown.
  using Value = std::variant<std::monostate, bool, std::int64_t, double, std::string,
                             std::vector<std::int64_t>>;
  std::string name;
  Value value;

  bool operator==(const Fact&) const = default;
};

class Platform {
 public:
  /// This machine's CPU.
  Platform();
  /// "cpu" is read from the machine, "cuda" from the device (or is an H100 if there is none), and
  /// "ascend950" is a profile. Any of `figures()` can be overridden.
  explicit Platform(std::string_view name, const std::vector<Fact>& overrides = {});

  const std::string& name() const { return data_->name; }
  const std::vector<Fact>& figures() const { return data_->figures; }
  /// Throws if the platform has no figure of this name.
  const Fact::Value& figure(std::string_view name) const;

  bool operator==(const Platform& other) const {
    return data_ == other.data_ || (name() == other.name() && figures() == other.figures());
  }

 private:
  struct Data {
    std::string name;
    std::vector<Fact> figures;
  };
  std::shared_ptr<const Data> data_;
};

}  // namespace tilefold
