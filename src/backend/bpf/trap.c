/* Saying where in a BPF module something went wrong, and the checks that make a run go wrong. */
#include "backend/bpf/maps/maps.h"
#include "backend/bpf/observe.h"

#include <inttypes.h>

enum {
  NEARBY_BYTES = 4096 /* for guessing what an address was meant to be */
};

graft_bpf_program *vm_function_at(const struct vm *vm, uint32_t pc) {
  graft_bpf_program *function = vm->functions.items;
  for (size_t count = vm->functions.count; count > 1; count -= count / 2) {
    graft_bpf_program *middle = function + count / 2;
    function = middle->code.start <= pc ? middle : function;
  }
  return function;
}

const graft_bpf_program *vm_function_starting(const struct vm *vm, uint64_t address) {
  uint64_t pc = pc_at(address);
  return pc < vm->count && (vm->marks[pc] & MARK_FUNCTION) ? vm_function_at(vm, pc) : NULL;
}

/* Instructions have the numbers that llvm-objdump gives them. */
static void start_error(const struct vm *vm, graft_error **error, graft_error_kind kind,
                        uint32_t pc) {
  const graft_bpf_program *function = vm_function_at(vm, pc);
  const struct source *source = function->source;
  uint64_t first = function->input_start, number = first + (pc - function->code.start);
  error_set(error, kind, "%s: instruction %" PRIu64 " in '%s'", source->name, number,
            function->name);
  struct btf_line line;
  if (btf_find_line(&source->btf, btf_ext_lines(source->ext), function->section,
                    first * INSTRUCTION_BYTES, number * INSTRUCTION_BYTES, &line))
    error_append(error, " (%s:%" PRIu32 ")", line.file, line.line);
  error_append(error, ": ");
}

bool vm_fail_at(const struct vm *vm, graft_error **error, graft_error_kind kind, uint32_t pc,
                const char *format, ...) {
  start_error(vm, error, kind, pc);
  va_list arguments;
  va_start(arguments, format);
  error_append_list(error, format, arguments);
  va_end(arguments);
  return false;
}

bool run_trap(graft_bpf_call *run, const char *format, ...) {
  if (run->error)
    return false;
  run->state.needs_cleanup = true;
  start_error(run->vm, &run->error, GRAFT_ERROR_TRAP, run->state.pc);
  if (run->helper)
    error_append(&run->error, "%s: ", run->helper->name);
  va_list arguments;
  va_start(arguments, format);
  error_append_list(&run->error, format, arguments);
  va_end(arguments);
  return false;
}

static const char *describe_fault(const graft_bpf_call *run, uint64_t address) {
  if (address < NEARBY_BYTES)
    return "through a null pointer";
  if (address >= MEMORY_BASE && address < run->vm->writable_base)
    return "to constants";
  if (address >= CODE_BASE && address < code_address(run->vm->count))
    return "in code";
  if (run->packet && address >= run->packet && address < run_end(run) + NEARBY_BYTES)
    return run->input_kind >= INPUT_XDP ? "past the end of the packet" : "past the end of the data";
  if (run->context_size && !run->packet && address - run_end(run) < NEARBY_BYTES)
    return "past the end of the context";
  return "outside the program's memory";
}

graft_bpf_task run_task(const graft_bpf_call *run) {
  graft_bpf_task task = {0};
  if (run->task)
    memcpy(&task, run->task, min_u64(run->task->size, sizeof task));
  return task;
}

static struct bytes find_region(const graft_bpf_call *run, uint64_t address) {
  graft_bpf_task task = run_task(run);
  for (size_t i = 0; i < task.region_count; i++) {
    const graft_bpf_region *region = &task.regions[i];
    uint64_t offset = address - region->address;
    if (offset < region->size)
      return (struct bytes){(const uint8_t *)region->bytes + offset, region->size - offset};
  }
  return (struct bytes){0};
}

struct bytes run_probe(const graft_bpf_call *run, uint64_t address) {
  struct bytes found = find_region(run, address);
  if (!found.size && address >= MEMORY_BASE && address < run_end(run))
    return (struct bytes){run_memory(run, address), run_end(run) - address};
  return found;
}

/* A map that the host has made since the run started lies above the run's input. */
static bool is_in_made_map(const struct vm *vm, uint64_t address, uint64_t size) {
  const graft_bpf_map *map = NULL;
  for (size_t i = vm->maps.count; (map = vm_map_at(vm, i)); i++)
    if (address >= map->values && range_fits(address, size, map->values_end))
      return true;
  return false;
}

__attribute__((noinline)) static uint8_t *access_elsewhere(graft_bpf_call *run, uint64_t address,
                                                           uint64_t size, bool is_write) {
  const struct vm *vm = run->vm;
  struct bytes region = find_region(run, address);
  if (!is_write && region.size && size <= region.size)
    return (uint8_t *)(uintptr_t)region.data;
  if (is_in_made_map(vm, address, size)) {
    /* So that the next run moves the CPU's share above the map. */
    run->short_cut.program = NULL;
    return run_memory(run, address);
  }
  VECTOR_FOR_EACH (unsupported, &vm->unsupported) {
    if (unsupported->address && address - unsupported->address < EXTERN_VARIABLE_BYTES) {
      run_trap(run, "it uses %s, which has no value", unsupported->shown.description);
      return NULL;
    }
  }
  const char *where = describe_fault(run, address);
  if (region.size)
    where = is_write ? "to the task's memory" : "past the end of a region of the task's memory";
  else if (address >= (is_write ? vm->writable_base : MEMORY_BASE) && address < vm->static_end)
    where = "past the end of the program's memory";
  run_fail_access(run, address, size, is_write, where, "");
  return NULL;
}

bool run_fail_access(graft_bpf_call *run, uint64_t address, uint64_t size, bool is_write,
                     const char *where, const char *name) {
  return run_trap(run, "%s of %" PRIu64 " byte%s at 0x%" PRIx64 ", %s%s%s%s",
                  is_write ? "write" : "read", size, size == 1 ? "" : "s", address, where,
                  *name ? " '" : "", name, *name ? "'" : "");
}

uint8_t *run_access(graft_bpf_call *run, uint64_t address, uint64_t size, bool is_write) {
  uint64_t lowest = is_write ? run->vm->writable_base : MEMORY_BASE;
  if (UNLIKELY(address < lowest || !range_fits(address, size, run_end(run))))
    return access_elsewhere(run, address, size, is_write);
  if (UNLIKELY(run->strict) && run->helper && !strict_check_argument(run, address, size, is_write))
    return NULL;
  return run_memory(run, address);
}

const void *graft_bpf_readable(graft_bpf_call *call, uint64_t address, uint64_t size) {
  return size ? run_access(call, address, size, false) : call->vm->space.memory;
}

void *graft_bpf_writable(graft_bpf_call *call, uint64_t address, uint64_t size) {
  return size ? run_access(call, address, size, true) : call->vm->space.memory;
}

void graft_bpf_fail(graft_bpf_call *call, const char *message) {
  run_trap(call, "%s", message);
}
