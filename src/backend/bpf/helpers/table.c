/* Finding a helper by its number or its name, and calling it. */
#include "backend/bpf/helpers/helpers.h"
#include "backend/bpf/observe.h"

#include <inttypes.h>

/* One after the other, each with its NUL. They are too long for a single string literal. */
#define MEMBER_FOR(name) char name[sizeof "bpf_" #name];
#define NAME_OF(name) "bpf_" #name,
static const struct {
  FOR_KERNEL_HELPERS(MEMBER_FOR)
} names = {FOR_KERNEL_HELPERS(NAME_OF)};

const char *kernel_helper_name(uint64_t number) {
  if (number == 0 || number >= KERNEL_HELPER_COUNT)
    return NULL;
  const char *name = (const char *)&names;
  while (number--)
    name += strlen(name) + 1;
  return name;
}

uint32_t graft_bpf_helper_number(const char *name) {
  const char *known = (const char *)&names;
  for (uint32_t number = 0; name && number < KERNEL_HELPER_COUNT; number++) {
    if (!strcmp(known, name) || !strcmp(known + strlen("bpf_"), name))
      return number;
    known += strlen(known) + 1;
  }
  return 0;
}

bool builtin_helper(uint64_t number, struct helper *helper) {
  static const struct builtin *const lists[] = {
      map_helpers,    basic_helpers,    packet_helpers, redirect_helpers, skb_helpers,
      record_helpers, callback_helpers, print_helpers,  tracing_helpers,  timer_helpers,
  };
  for (size_t i = 0; i < COUNT_OF(lists); i++) {
    for (const struct builtin *builtin = lists[i]; builtin->function; builtin++) {
      if (builtin->number == number) {
        *helper =
            (struct helper){builtin->function, NULL, kernel_helper_name(number), number, false};
        return true;
      }
    }
  }
  return false;
}

static bool is_among(uint64_t number, const uint8_t *numbers, size_t count) {
  return number < KERNEL_HELPER_COUNT && memchr(numbers, (int)number, count);
}

int helper_map_argument(uint64_t number) {
  /* clang-format off */
  static const uint8_t first[] = {
      NUMBER_map_lookup_elem, NUMBER_map_update_elem, NUMBER_map_delete_elem,
      NUMBER_map_push_elem, NUMBER_map_pop_elem, NUMBER_map_peek_elem,
      NUMBER_map_lookup_percpu_elem, NUMBER_for_each_map_elem, NUMBER_redirect_map,
      NUMBER_perf_event_read, NUMBER_perf_event_read_value, NUMBER_current_task_under_cgroup,
      NUMBER_ringbuf_output, NUMBER_ringbuf_reserve, NUMBER_ringbuf_query,
      NUMBER_ringbuf_reserve_dynptr, NUMBER_user_ringbuf_drain, NUMBER_get_local_storage,
      NUMBER_sk_storage_get, NUMBER_sk_storage_delete, NUMBER_inode_storage_get,
      NUMBER_inode_storage_delete, NUMBER_task_storage_get, NUMBER_task_storage_delete,
      NUMBER_cgrp_storage_get, NUMBER_cgrp_storage_delete,
  };
  static const uint8_t second[] = {
      NUMBER_tail_call, NUMBER_perf_event_output, NUMBER_skb_output, NUMBER_xdp_output,
      NUMBER_get_stackid, NUMBER_skb_under_cgroup, NUMBER_sk_redirect_map, NUMBER_sk_redirect_hash,
      NUMBER_msg_redirect_map, NUMBER_msg_redirect_hash, NUMBER_sock_map_update,
      NUMBER_sock_hash_update, NUMBER_sk_select_reuseport, NUMBER_timer_init,
  };
  /* clang-format on */
  if (is_among(number, first, sizeof first))
    return 0;
  return is_among(number, second, sizeof second) ? 1 : -1;
}

bool helper_calls_back(uint64_t number) {
  return number == NUMBER_loop || number == NUMBER_for_each_map_elem || number == NUMBER_find_vma ||
         number == NUMBER_user_ringbuf_drain || number == NUMBER_timer_set_callback;
}

uint32_t vm_find_helper(const struct vm *vm, uint64_t number) {
  for (uint32_t i = vm->helpers.count; i-- > 0;)
    if (vm->helpers.items[i].number == number)
      return i;
  return GRAFT_NONE;
}

/* The mock of the map that this call is on, or else the helper itself. */
static const struct helper *mock_for(const graft_bpf_call *run, const struct helper *helper) {
  int index = helper->is_hosts ? -1 : helper_map_argument(helper->number);
  const graft_bpf_map *map =
      index < 0 ? NULL : vm_find_map(run->vm, run->state.registers[1 + index]);
  return map && map->mock.function ? &map->mock : helper;
}

bool run_call_helper(graft_bpf_call *run, const struct helper *helper) {
  run->helper = helper;
  if (UNLIKELY(run->vm->has_mocked_map))
    helper = mock_for(run, helper);
  run->state.registers[0] = helper->function(run, &run->state.registers[1], helper->context);
  run->helper = NULL;
  return !run->error;
}

bool call_helper_for_compiled_code(struct bpf_run *state) {
  graft_bpf_call *run = (graft_bpf_call *)state;
  return run_call_helper(run, &run->vm->helpers.items[run->vm->code[state->pc].imm]);
}

HELPER(helper_trap) {
  return run_trap(run, "%s", (const char *)context);
}

uint32_t graft_bpf_called_helper(const graft_bpf_call *call) {
  return call->helper->number < EXTERN_NUMBER ? call->helper->number : 0;
}

uint64_t graft_bpf_packet_address(const graft_bpf_call *call, size_t *size) {
  if (size)
    *size = call->packet ? run_end(call) - call->packet : 0;
  return call->packet;
}

uint64_t graft_bpf_allocate(graft_bpf_call *call, size_t size) {
  if (!range_fits(call->scratch_used, size, call->vm->scratch_bytes))
    return run_trap(call, "a run can allocate only %" PRIu32 " bytes", call->vm->scratch_bytes);
  uint64_t address = call->base + call->scratch_used;
  memset(run_memory(call, address), 0, size);
  call->scratch_used += align_up(size, 16);
  call->state.needs_cleanup = true;
  return address;
}
