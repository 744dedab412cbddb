/* Saying where in a BPF module something went wrong, and the checks that make a run go wrong. */
#include "backend/bpf/vm.h"

#include <inttypes.h>

graft_bpf_program *vm_function_at(const struct vm *vm, uint32_t pc) {
  graft_bpf_program *function = vm->functions.items;
  for (size_t count = vm->functions.count; count > 1; count -= count / 2) {
    graft_bpf_program *middle = function + count / 2;
    function = middle->start <= pc ? middle : function;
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
  uint64_t first = function->input_start, number = first + (pc - function->start);
  error_set(error, kind, "%s: instruction %" PRIu64 " in '%s'", source->name, number,
            function->name);
  struct btf_line line;
  if (btf_find_line(&source->btf, source->lines, function->section, first * INSTRUCTION_BYTES,
                    number * INSTRUCTION_BYTES, &line))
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
  start_error(run->vm, &run->error, GRAFT_ERROR_TRAP, run->pc);
  if (run->helper)
    error_append(&run->error, "%s: ", run->helper->name);
  va_list arguments;
  va_start(arguments, format);
  error_append_list(&run->error, format, arguments);
  va_end(arguments);
  return false;
}

static const char *describe_fault(const graft_bpf_call *run, uint64_t address) {
  if (address < PAGE_BYTES)
    return "through a null pointer";
  if (address >= MEMORY_BASE && address < run->vm->writable_base)
    return "to constants";
  if (address >= CODE_BASE && address < code_address(run->vm->count))
    return "in code";
  if (run->packet && address >= run->packet && address < run->end + PAGE_BYTES)
    return run->is_xdp ? "past the end of the packet" : "past the end of the data";
  return "outside the program's memory";
}

uint8_t *run_access(graft_bpf_call *run, uint64_t address, uint64_t size, bool is_write) {
  uint64_t lowest = is_write ? run->vm->writable_base : MEMORY_BASE;
  if (LIKELY(address >= lowest && range_fits(address, size, run->end)))
    return vm_memory(run->vm, address);
  bool is_too_long = address >= lowest && address < run->vm->static_end;
  run_trap(run, "%s of %" PRIu64 " byte%s at 0x%" PRIx64 ", %s", is_write ? "write" : "read", size,
           size == 1 ? "" : "s", address,
           is_too_long ? "past the end of the program's memory" : describe_fault(run, address));
  return NULL;
}

void run_set_end(graft_bpf_call *run, uint64_t end) {
  run->end = end;
  run->readable_span = end - (MEMORY_BASE + MARGIN_BYTES);
  run->writable_span = end - (run->vm->writable_base + MARGIN_BYTES);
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
