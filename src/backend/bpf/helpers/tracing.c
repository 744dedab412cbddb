/* The helpers of tracing programs. Their results come from the graft_bpf_task of the run. */
#include "backend/bpf/helpers/helpers.h"
#include "base/name.h"

enum {
  COMM_BYTES = 16,

  /* The flags of the helpers that read a stack. */
  SKIP_MASK = 0xff,
  USER_STACK = 1 << 8,
  REUSE_ID = 1 << 10,
};

static HELPER(get_process_ids) {
  graft_bpf_task task = run_task(run);
  return (uint64_t)task.tgid << 32 | task.pid;
}

/* There is one namespace, whichever the program names. */
static HELPER(get_namespaced_ids) {
  uint32_t size = arguments[3];
  void *to = graft_bpf_writable(run, arguments[2], size);
  if (!to)
    return 0;
  memset(to, 0, size);
  if (size != 8)
    return -EINVAL;
  store64(to, get_process_ids(run, arguments, NULL));
  return 0;
}

static HELPER(get_user_ids) {
  graft_bpf_task task = run_task(run);
  return (uint64_t)task.gid << 32 | task.uid;
}

static HELPER(get_comm) {
  uint32_t size = arguments[1];
  char *to = graft_bpf_writable(run, arguments[0], size);
  const char *comm = run_task(run).comm;
  if (to)
    memset(to, 0, size);
  if (to && size && comm)
    memcpy(to, comm, strnlen(comm, min_u64(size, COMM_BYTES) - 1));
  return 0;
}

static HELPER(get_task) {
  return run_task(run).address;
}

static HELPER(get_cgroup) {
  return run_task(run).cgroup_id;
}

static HELPER(get_function) {
  return run_task(run).function;
}

static HELPER(get_cookie) {
  return run_task(run).attach_cookie;
}

/* Cgroups have no hierarchy here, and a packet belongs to the task's. */
static HELPER(is_under_cgroup) {
  arguments += run->helper->number == NUMBER_skb_under_cgroup;
  graft_bpf_map *map = typed_map_argument(run, arguments[0], MAP_BIT(CGROUP_ARRAY));
  uint32_t index = arguments[1], cgroup = 0;
  if (!map || index >= map->shape.max_entries)
    return -E2BIG;
  if (!map_lookup_number(map, &index, &cgroup))
    return -EAGAIN;
  return cgroup == run_task(run).cgroup_id;
}

bool probe_read(const graft_bpf_call *run, uint64_t address, void *to, uint64_t size) {
  for (uint64_t done = 0; done < size;) {
    struct bytes found = run_probe(run, address + done);
    if (!found.size)
      return false;
    size_t part = min_u64(found.size, size - done);
    memmove((uint8_t *)to + done, found.data, part);
    done += part;
  }
  return true;
}

int64_t probe_read_string(const graft_bpf_call *run, uint64_t address, char *to, uint64_t size) {
  for (uint64_t done = 0;;) {
    struct bytes found = run_probe(run, address + done);
    if (!found.size)
      return -EFAULT;
    size_t length = strnlen((const char *)found.data, min_u64(found.size, size - 1 - done));
    memmove(to + done, found.data, length);
    done += length;
    /* The kernel also reads the byte in whose place it puts the end. */
    if (length < found.size) {
      to[done] = '\0';
      return (int64_t)done + 1;
    }
  }
}

static HELPER(read_memory) {
  uint32_t size = arguments[1];
  void *to = graft_bpf_writable(run, arguments[0], size);
  if (!to || probe_read(run, arguments[2], to, size))
    return 0;
  memset(to, 0, size);
  return -EFAULT;
}

static HELPER(read_string) {
  uint32_t size = arguments[1];
  char *to = graft_bpf_writable(run, arguments[0], size);
  int64_t result = to && size ? probe_read_string(run, arguments[2], to, size) : 0;
  if (result < 0)
    memset(to, 0, size);
  return result;
}

/* The frames that the flags ask for. `data` is NULL if there is no such stack, or too few frames to
 * skip. */
static struct bytes frames_of(const graft_bpf_call *run, uint64_t flags, uint64_t room) {
  graft_bpf_task task = run_task(run);
  const uint64_t *frames = flags & USER_STACK ? task.user_stack : task.kernel_stack;
  size_t depth = flags & USER_STACK ? task.user_stack_depth : task.kernel_stack_depth;
  size_t skipped = flags & SKIP_MASK;
  if (!depth || depth < skipped)
    return (struct bytes){0};
  return (struct bytes){(const uint8_t *)(frames + skipped),
                        min_u64((depth - skipped) * sizeof *frames, room)};
}

static HELPER(get_stack) {
  uint32_t size = arguments[2];
  uint8_t *to = graft_bpf_writable(run, arguments[1], size);
  if (!to)
    return 0;
  memset(to, 0, size);
  if (arguments[3] > (SKIP_MASK | USER_STACK) || size % sizeof(uint64_t))
    return -EINVAL;
  struct bytes frames = frames_of(run, arguments[3], size);
  if (!frames.data)
    return -EFAULT;
  memcpy(to, frames.data, frames.size);
  return frames.size;
}

/* As in the kernel, a stack's id is its hash, so two stacks can collide. */
static HELPER(get_stack_id) {
  graft_bpf_map *map = typed_map_argument(run, arguments[1], MAP_BIT(STACK_TRACE));
  uint64_t flags = arguments[2];
  if (!map || flags >= 2 * REUSE_ID)
    return -EINVAL;
  uint8_t value[MAX_STACK_TRACE_BYTES] = {0};
  struct bytes frames = frames_of(run, flags, map->shape.value_size);
  if (!frames.size)
    return -EFAULT;
  memcpy(value, frames.data, frames.size);
  uint32_t id = name_hash((const char *)value, frames.size, 0) & (map_stack_id_count(map) - 1);
  uint64_t present = map_lookup(map, &id, false);
  if (present && !memcmp(run_memory(run, present), value, map->shape.value_size))
    return id;
  if (present && !(flags & REUSE_ID))
    return -EEXIST;
  return hash_update(map, &id, value, GRAFT_BPF_ANY, 0) ? (uint64_t)-ENOMEM : id;
}

const struct builtin tracing_helpers[] = {
    {NUMBER_get_current_pid_tgid, get_process_ids},
    {NUMBER_get_ns_current_pid_tgid, get_namespaced_ids},
    {NUMBER_get_current_uid_gid, get_user_ids},
    {NUMBER_get_current_comm, get_comm},
    {NUMBER_get_current_task, get_task},
    {NUMBER_get_current_task_btf, get_task},
    {NUMBER_get_current_cgroup_id, get_cgroup},
    {NUMBER_get_func_ip, get_function},
    {NUMBER_get_attach_cookie, get_cookie},
    {NUMBER_current_task_under_cgroup, is_under_cgroup},
    {NUMBER_skb_under_cgroup, is_under_cgroup},
    {NUMBER_probe_read, read_memory},
    {NUMBER_probe_read_kernel, read_memory},
    {NUMBER_probe_read_user, read_memory},
    {NUMBER_copy_from_user, read_memory},
    {NUMBER_probe_read_str, read_string},
    {NUMBER_probe_read_kernel_str, read_string},
    {NUMBER_probe_read_user_str, read_string},
    {NUMBER_get_stack, get_stack},
    {NUMBER_get_task_stack, get_stack},
    {NUMBER_get_stackid, get_stack_id},
    {0},
};
