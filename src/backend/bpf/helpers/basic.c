/* Clocks, random numbers, locks and strings, and the kfuncs that need no kernel. */
#include "backend/bpf/helpers/helpers.h"
#include "base/name.h"
#include "os/clock.h"

#include <inttypes.h>
#include <time.h>

enum {
  NANOSECONDS_PER_JIFFY = 4000000, /* CONFIG_HZ=250 */
  LOCK_WAIT_NANOSECONDS = 1000,
  MOST_ITERATIONS = 1 << 23,
};

static uint64_t read_clock(const struct vm *vm, clockid_t clock) {
  if (vm->has_fixed_clock)
    return vm->clock;
  struct timespec now = {0};
  clock_gettime(clock, &now);
  return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

uint64_t vm_now(const struct vm *vm) {
  return read_clock(vm, CLOCK_MONOTONIC);
}

static HELPER(get_time) {
  return vm_now(run->vm);
}

static HELPER(get_boot_time) {
  return read_clock(run->vm, CLOCK_BOOTTIME);
}

static HELPER(get_coarse_time) {
  return read_clock(run->vm, CLOCK_MONOTONIC_COARSE);
}

static HELPER(get_tai_time) {
  return read_clock(run->vm, CLOCK_TAI);
}

static HELPER(get_jiffies) {
  return vm_now(run->vm) / NANOSECONDS_PER_JIFFY;
}

void graft_bpf_set_clock(graft_module *module, uint64_t nanoseconds) {
  struct vm *vm = vm_of(module);
  if (vm) {
    vm->clock = nanoseconds;
    vm->has_fixed_clock = true;
  }
}

/* Like the kernel's, it is not fit for secrets. With no seed, each CPU has a sequence of its own.
 */
static HELPER(get_random) {
  static const uint64_t step = 0x9e3779b97f4a7c15;
  if (!run->random)
    run->random = name_mix(clock_nanoseconds(), (uintptr_t)run);
  uint64_t state = run->vm->has_seed ? run->vm->random += step : (run->random += step);
  return (uint32_t)name_mix(state, state >> 29);
}

void graft_bpf_set_seed(graft_module *module, uint64_t seed) {
  struct vm *vm = vm_of(module);
  if (vm) {
    vm->random = name_mix(seed, 1);
    vm->has_seed = true;
  }
}

static HELPER(get_cpu) {
  return run->state.cpu;
}

static HELPER(return_zero) {
  return 0;
}

/* The lock itself lies outside the program's memory, so no store can leave it taken. As in the
 * kernel, a run holds one at most, and so addresses can share a lock. */
static atomic_bool *lock_argument(graft_bpf_call *run, uint64_t address) {
  return run_access(run, address, 4, true) ? &run->vm->spin_locks[address / 8 % SPIN_LOCKS] : NULL;
}

static HELPER(take_spin_lock) {
  atomic_bool *lock = lock_argument(run, arguments[0]);
  if (!lock || run->spin_lock)
    return run_trap(run, "the run holds a lock already");
  while (atomic_exchange_explicit(lock, true, memory_order_acquire))
    clock_sleep(LOCK_WAIT_NANOSECONDS);
  run->spin_lock = lock;
  run->state.needs_cleanup = true;
  return 0;
}

static HELPER(release_spin_lock) {
  atomic_bool *lock = lock_argument(run, arguments[0]);
  if (!lock || lock != run->spin_lock)
    return run_trap(run, "the run does not hold the lock at 0x%" PRIx64, arguments[0]);
  atomic_store_explicit(lock, false, memory_order_release);
  run->spin_lock = NULL;
  return 0;
}

static HELPER(compare_strings) {
  uint32_t size = arguments[1];
  const uint8_t *left = graft_bpf_readable(run, arguments[0], size);
  for (uint32_t i = 0; left && i < size; i++) {
    const uint8_t *right = run_access(run, arguments[2] + i, 1, false);
    if (!right)
      break;
    if (left[i] != *right)
      return left[i] < *right ? -1 : 1;
    if (!left[i])
      break;
  }
  return 0;
}

static unsigned digit_value(char character) {
  if (character >= '0' && character <= '9')
    return character - '0';
  character |= 0x20;
  return character >= 'a' && character <= 'f' ? character - 'a' + 10 : 16;
}

/* Returns the characters that the number takes, or an error. */
static int64_t parse_number(const char *text, size_t size, uint64_t base, uint64_t *value,
                            bool *is_negative) {
  char digits[64] = {0};
  size_t start = 0, at = 0;
  if (base != 0 && base != 8 && base != 10 && base != 16)
    return -EINVAL;
  while (start < size && (text[start] == ' ' || (text[start] >= '\t' && text[start] <= '\r')))
    start++;
  *is_negative = start < size && text[start] == '-';
  start += *is_negative;
  memcpy(digits, text + start, min_u64(size - start, sizeof digits - 1));

  bool has_prefix = digits[0] == '0' && (digits[1] | 0x20) == 'x';
  if (!base)
    base = has_prefix && digit_value(digits[2]) < 16 ? 16 : digits[0] == '0' ? 8 : 10;
  if (base == 16 && has_prefix)
    at = 2;
  size_t first = at;
  for (*value = 0; digit_value(digits[at]) < base; at++)
    if (__builtin_mul_overflow(*value, base, value) ||
        __builtin_add_overflow(*value, digit_value(digits[at]), value))
      return -ERANGE;
  return at == first ? -EINVAL : (int64_t)(start + at);
}

static HELPER(string_to_number) {
  bool is_signed = run->helper->number == NUMBER_strtol, is_negative = false;
  const char *text = graft_bpf_readable(run, arguments[0], arguments[1]);
  void *result = run_access(run, arguments[3], 8, true);
  if (!text || !result)
    return 0;
  uint64_t value = 0;
  int64_t length = parse_number(text, arguments[1], arguments[2], &value, &is_negative);
  if (length >= 0 && is_negative && !is_signed)
    length = -EINVAL;
  if (length >= 0 && is_signed && value > (uint64_t)INT64_MAX + is_negative)
    length = -ERANGE;
  store64(result, length < 0 ? 0 : is_negative ? -value : value);
  return length;
}

const struct builtin basic_helpers[] = {
    {NUMBER_ktime_get_ns, get_time},
    {NUMBER_ktime_get_boot_ns, get_boot_time},
    {NUMBER_ktime_get_coarse_ns, get_coarse_time},
    {NUMBER_ktime_get_tai_ns, get_tai_time},
    {NUMBER_jiffies64, get_jiffies},
    {NUMBER_get_prandom_u32, get_random},
    {NUMBER_get_smp_processor_id, get_cpu},
    {NUMBER_get_numa_node_id, return_zero},
    {NUMBER_spin_lock, take_spin_lock},
    {NUMBER_spin_unlock, release_spin_lock},
    {NUMBER_strncmp, compare_strings},
    {NUMBER_strtol, string_to_number},
    {NUMBER_strtoul, string_to_number},
    {0},
};

static HELPER(return_argument) {
  return arguments[0];
}

/* A struct bpf_iter_num, behind bpf_for and bpf_repeat, holds the current number and the end. */
static HELPER(start_iterator) {
  uint8_t *iterator = run_access(run, arguments[0], 8, true);
  int64_t start = (int32_t)arguments[1], end = (int32_t)arguments[2];
  int error = start > end ? -EINVAL : end - start > MOST_ITERATIONS ? -E2BIG : 0;
  if (iterator) {
    store32(iterator, error ? 0 : start - 1);
    store32(iterator + 4, error ? 0 : end);
  }
  return error;
}

static HELPER(advance_iterator) {
  uint8_t *iterator = run_access(run, arguments[0], 8, true);
  if (!iterator)
    return 0;
  int32_t next = (int32_t)(load32(iterator) + 1);
  if (next >= (int32_t)load32(iterator + 4)) {
    store64(iterator, 0);
    return 0;
  }
  store32(iterator, next);
  return arguments[0];
}

graft_bpf_helper builtin_kfunc(const char *name) {
  static const struct {
    const char *name;
    graft_bpf_helper function;
  } kfuncs[] = {
      {"bpf_iter_num_new", start_iterator},  {"bpf_iter_num_next", advance_iterator},
      {"bpf_iter_num_destroy", return_zero}, {"bpf_rdonly_cast", return_argument},
      {"bpf_rcu_read_lock", return_zero},    {"bpf_rcu_read_unlock", return_zero},
      {"bpf_preempt_disable", return_zero},  {"bpf_preempt_enable", return_zero},
  };
  for (size_t i = 0; i < COUNT_OF(kfuncs); i++)
    if (!strcmp(kfuncs[i].name, name))
      return kfuncs[i].function;
  return NULL;
}
