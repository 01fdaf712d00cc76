// The functions of tilefold_c.h. Each checks its pointers, and turns exceptions into a status.
#include <array>
#include <cstdio>
#include <mutex>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ops/messages.h"
#include "ops/options.h"
#include "ops/work.h"
#include "problem.h"
#include "tensors.h"

struct tilefold_plan {
  tilefold::Plan plan;
  std::optional<tilefold::PackedWeight> weight{};
  mutable std::once_flag explained{};
  mutable std::string explanation{};
};

namespace tilefold::c {
namespace {

// Not a string: reporting a lack of memory must need none.
thread_local std::array<char, 1024> last_error{};

tilefold_status report(tilefold_status status, const char* message) noexcept {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

tilefold_status guarded(const auto& body) noexcept {
  try {
    body();
    return TILEFOLD_OK;
  } catch (const TypeError& error) {
    return report(TILEFOLD_INVALID_TYPE, error.what());
  } catch (const std::invalid_argument& error) {
    return report(TILEFOLD_INVALID_ARGUMENT, error.what());
  } catch (const std::bad_alloc&) {
    return report(TILEFOLD_OUT_OF_MEMORY, "tilefold: out of memory");
  } catch (const std::exception& error) {
    return report(TILEFOLD_RUNTIME_ERROR, error.what());
  } catch (...) {
    return report(TILEFOLD_RUNTIME_ERROR, "tilefold: the thread pool threw an exception");
  }
}

template <class Value>
Value* required(Value* pointer, std::string_view name) {
  if (pointer == nullptr) fail("tilefold", "{} is null", name);
  return pointer;
}

template <class Value>
std::span<const Value> list_of(const Value* values, int count, std::string_view name) {
  if (count < 0) fail("tilefold", "the count of {} is {}", name, count);
  return {count == 0 ? values : required(values, name), static_cast<std::size_t>(count)};
}

void set(tilefold_problem* problem, const char* name, const tilefold_problem::Value& value) {
  required(problem, "problem")->set(required(name, "name"), value);
}

class LentPool final : public Executor {
 public:
  explicit LentPool(const tilefold_thread_pool& pool) : pool_(pool) {
    if (pool.run == nullptr) fail("tilefold", "the pool's run is null");
    if (pool.threads < 1) fail("tilefold", "the pool has {} threads, but needs 1", pool.threads);
  }

  int threads() const override { return pool_.threads; }

  void run(int count, const std::function<void(int)>& task) override {
    using Task = std::function<void(int)>;
    pool_.run(
        pool_.context, count,
        [](void* argument, int index) { (*static_cast<const Task*>(argument))(index); },
        const_cast<Task*>(&task));
  }

 private:
  tilefold_thread_pool pool_;
};

void run(const tilefold_plan& plan, std::span<const tilefold_operand> given,
         const RunOptions& options) {
  std::vector<NamedTensor> tensors;
  tensors.reserve(given.size());
  for (const tilefold_operand& operand : given) {
    const std::string_view name = required(operand.name, "an operand's name");
    tensors.emplace_back(name, view_of(name_of(plan.plan.problem().op), name, operand.tensor));
  }
  plan.plan.run(tensors, options, plan.weight ? &*plan.weight : nullptr);
}

}  // namespace
}  // namespace tilefold::c

using tilefold::c::guarded;
using tilefold::c::list_of;
using tilefold::c::required;
using tilefold::c::set;

const char* tilefold_last_error() { return tilefold::c::last_error.data(); }

const char* tilefold_version() { return TILEFOLD_VERSION; }

tilefold_status tilefold_problem_create(const char* operator_name, tilefold_problem** problem) {
  return guarded([&] {
    tilefold_problem*& result = *required(problem, "problem");
    const tilefold::Operator& op =
        tilefold::operator_named(required(operator_name, "operator_name"));
    result = new tilefold_problem{.problem = {.op = op, .input_shape = {}}};
  });
}

void tilefold_problem_destroy(tilefold_problem* problem) { delete problem; }

tilefold_status tilefold_problem_set_integer(tilefold_problem* problem, const char* name,
                                             int64_t value) {
  return guarded([&] { set(problem, name, value); });
}

tilefold_status tilefold_problem_set_integers(tilefold_problem* problem, const char* name,
                                              const int64_t* values, int count) {
  return guarded([&] { set(problem, name, list_of(values, count, "values")); });
}

tilefold_status tilefold_problem_set_real(tilefold_problem* problem, const char* name,
                                          double value) {
  return guarded([&] { set(problem, name, value); });
}

tilefold_status tilefold_problem_set_reals(tilefold_problem* problem, const char* name,
                                           const double* values, int count) {
  return guarded([&] { set(problem, name, list_of(values, count, "values")); });
}

tilefold_status tilefold_problem_set_text(tilefold_problem* problem, const char* name,
                                          const char* value) {
  return guarded([&] { set(problem, name, std::string_view(required(value, "value"))); });
}

tilefold_status tilefold_plan_create(const tilefold_problem* problem, tilefold_plan** plan) {
  return guarded([&] {
    tilefold_plan*& result = *required(plan, "plan");
    const tilefold_problem& given = *required(problem, "problem");
    if (given.problem.input_shape.empty()) {
      tilefold::fail(tilefold::name_of(given.problem.op), "set the option input_shape first");
    }
    result = new tilefold_plan{make_plan(given.problem, given.platform, given.template_name)};
  });
}

tilefold_status tilefold_plan_create_with_weight(const tilefold_plan* plan,
                                                 const DLManagedTensor* weight,
                                                 tilefold_plan** plan_with_weight) {
  return guarded([&] {
    tilefold_plan*& result = *required(plan_with_weight, "plan_with_weight");
    const tilefold::Plan& plain = required(plan, "plan")->plan;
    const auto view = tilefold::c::view_of(tilefold::name_of(plain.problem().op), "weight", weight);
    result = new tilefold_plan{plain, plain.pack_weight(view)};
  });
}

void tilefold_plan_destroy(tilefold_plan* plan) { delete plan; }

tilefold_status tilefold_plan_output_shape(const tilefold_plan* plan, const int64_t** shape,
                                           int* rank) {
  return guarded([&] {
    const tilefold::Shape& output = required(plan, "plan")->plan.output_shape();
    required(shape, "shape");
    *required(rank, "rank") = output.size();
    *shape = output.begin();
  });
}

tilefold_status tilefold_plan_output_dtype(const tilefold_plan* plan, const char** name) {
  return guarded([&] {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the names are literals.
    *required(name, "name") = name_of(required(plan, "plan")->plan.output_dtype()).data();
  });
}

tilefold_status tilefold_plan_explain(const tilefold_plan* plan, const char** text) {
  return guarded([&] {
    std::call_once(required(plan, "plan")->explained,
                   [&] { plan->explanation = plan->plan.explain(); });
    *required(text, "text") = plan->explanation.c_str();
  });
}

tilefold_status tilefold_plan_workspace_bytes(const tilefold_plan* plan, size_t* bytes) {
  return guarded(
      [&] { *required(bytes, "bytes") = required(plan, "plan")->plan.workspace_bytes(); });
}

tilefold_status tilefold_plan_run(const tilefold_plan* plan, const tilefold_operand* operands,
                                  int count, const tilefold_run_options* options) {
  return guarded([&] {
    const tilefold_run_options given = options != nullptr ? *options : tilefold_run_options{};
    std::optional<tilefold::c::LentPool> pool;
    if (given.pool != nullptr) pool.emplace(*given.pool);
    tilefold::c::run(*required(plan, "plan"), list_of(operands, count, "operands"),
                     {.executor = pool ? &*pool : nullptr,
                      .threads = given.threads,
                      .stream = given.stream,
                      .workspace = given.workspace,
                      .workspace_bytes = given.workspace_bytes});
  });
}
