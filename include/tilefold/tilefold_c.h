/* tilefold for C99, and for every language that can call C. See docs/c.md.
 *
 * Describe a problem by setting its options by name, make a plan from it, and run the plan on
 * DLPack tensors. A function that can fail returns a status, and then has written nothing.
 */
#ifndef TILEFOLD_TILEFOLD_C_H_
#define TILEFOLD_TILEFOLD_C_H_

/* NOLINTBEGIN(modernize-use-using): C has no `using`. */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* From dlpack.h, of any release. A plain DLTensor has no tag by which to declare it here, so it
 * comes inside this. Only `dl_tensor` is read: the deleter is never called. */
struct DLManagedTensor;

typedef enum tilefold_status {
  TILEFOLD_OK = 0,
  TILEFOLD_INVALID_ARGUMENT = 1, /* A bad name, value or shape, or a limit passed. */
  TILEFOLD_INVALID_TYPE = 2,     /* An element type that the call cannot take. */
  TILEFOLD_OUT_OF_MEMORY = 3,
  TILEFOLD_RUNTIME_ERROR = 4 /* A device that is missing or has failed. */
} tilefold_status;

/* The message of this thread's last failure, which lasts until its next. Never null. */
const char* tilefold_last_error(void);

/* The library's release, such as "0.1.0". */
const char* tilefold_version(void);

/* All that planning needs; no data. One thread at a time may change it. */
typedef struct tilefold_problem tilefold_problem;

/* `operator_name` is that of a Python function, such as "max_pool". */
tilefold_status tilefold_problem_create(const char* operator_name, tilefold_problem** problem);
void tilefold_problem_destroy(tilefold_problem* problem);

/* An option's name is its keyword in Python's `tilefold.plan`. One number serves all spatial axes,
 * and a list has a number for each. A flag is the integer 0 or 1. */
tilefold_status tilefold_problem_set_integer(tilefold_problem* problem, const char* name,
                                             int64_t value);
tilefold_status tilefold_problem_set_integers(tilefold_problem* problem, const char* name,
                                              const int64_t* values, int count);
tilefold_status tilefold_problem_set_real(tilefold_problem* problem, const char* name,
                                          double value);
tilefold_status tilefold_problem_set_reals(tilefold_problem* problem, const char* name,
                                           const double* values, int count);
tilefold_status tilefold_problem_set_text(tilefold_problem* problem, const char* name,
                                          const char* value);

/* It never changes, any number of threads may run it at once, and it does not need its problem. */
typedef struct tilefold_plan tilefold_plan;

tilefold_status tilefold_plan_create(const tilefold_problem* problem, tilefold_plan** plan);
/* Makes another plan that holds a rearranged copy of a convolution's weight, and runs without the
 * operand "weight". */
tilefold_status tilefold_plan_create_with_weight(const tilefold_plan* plan,
                                                 const struct DLManagedTensor* weight,
                                                 tilefold_plan** plan_with_weight);
void tilefold_plan_destroy(tilefold_plan* plan);

/* What these three point to lasts as long as the plan. */
tilefold_status tilefold_plan_output_shape(const tilefold_plan* plan, const int64_t** shape,
                                           int* rank);
tilefold_status tilefold_plan_output_dtype(const tilefold_plan* plan, const char** name);
tilefold_status tilefold_plan_explain(const tilefold_plan* plan, const char** text);

/* The device memory that a run needs from its caller; 0 on the CPU. */
tilefold_status tilefold_plan_workspace_bytes(const tilefold_plan* plan, size_t* bytes);

typedef struct tilefold_operand {
  const char* name; /* "input" and "output"; for some operators also "weight", "indices"... */
  const struct DLManagedTensor* tensor;
} tilefold_operand;

/* Threads that the caller lends, in place of the library's. */
typedef struct tilefold_thread_pool {
  int threads;
  /* Calls `task(argument, 0)` to `task(argument, count - 1)` on any threads, and returns when all
   * have returned. `count` is at most `threads`. No task waits for another. */
  void (*run)(void* context, int count, void (*task)(void* argument, int index), void* argument);
  void* context;
} tilefold_thread_pool;

/* All zeros are the defaults. */
typedef struct tilefold_run_options {
  const tilefold_thread_pool* pool;
  int threads;  /* An upper limit. */
  void* stream; /* A cudaStream_t. */
  void* workspace;
  size_t workspace_bytes;
} tilefold_run_options;

/* `options` may be null. */
tilefold_status tilefold_plan_run(const tilefold_plan* plan, const tilefold_operand* operands,
                                  int count, const tilefold_run_options* options);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-use-using) */

#endif
