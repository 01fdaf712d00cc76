#include "interpreter.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <exception>

namespace tilefold::python {
namespace {

thread_local bool has_run_tilefold = false;
thread_local bool leads_the_exit = false;

// A wheel carries its own C++ runtime, and PyTorch uses the system's. Each has a handler.
enum class CppRuntime : std::uint8_t { ours, systems };

template <CppRuntime>
void sleep_on_terminate(decltype(&std::set_terminate) set_handler) {
  static std::terminate_handler earlier_handler = std::abort;
  earlier_handler = set_handler([] {
    if (has_run_tilefold && !leads_the_exit && Py_IsInitialized() == 0) {
      sleep_until_the_process_ends();
    }
    earlier_handler();
  });
}

}  // namespace

void prepare_for_exit() {
  leads_the_exit = true;
  sleep_on_terminate<CppRuntime::ours>(std::set_terminate);
  void* const library = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
  if (void* const function = library ? dlsym(library, "_ZSt13set_terminatePFvvE") : nullptr) {
    sleep_on_terminate<CppRuntime::systems>(
        reinterpret_cast<decltype(&std::set_terminate)>(function));
  }
}

void sleep_until_the_process_ends() {
  for (;;) pause();
}

ReleasedInterpreter::ReleasedInterpreter() : thread_(PyEval_SaveThread()) {
  has_run_tilefold = true;
}

ReleasedInterpreter::~ReleasedInterpreter() { take_lock(); }

void ReleasedInterpreter::take_lock() const {
  surviving_exit([this] { PyEval_RestoreThread(thread_); });
}

void ReleasedInterpreter::check() {
  take_lock();
  const std::exception_ptr error =
      PyErr_CheckSignals() != 0 ? std::make_exception_ptr(nanobind::python_error()) : nullptr;
  PyEval_SaveThread();
  if (error) std::rethrow_exception(error);
}

}  // namespace tilefold::python
