/* A program's type, which decides its context and the names of its results. */
#include "backend/bpf/context.h"
#include "base/options.h"

#include <stdlib.h>

enum {
  /* Enough for a tracepoint's record or a struct pt_regs whose type the object does not give. */
  SMALLEST_PLAIN_CONTEXT = 256,
  LARGEST_TYPED_CONTEXT = 1 << 16,
};

/* By the kernel's numbers: bpftool's name, and how the names of its sections start. Those are
 * libbpf's, and for tc also the ones that iproute2's users write. A prefix that ends in a slash
 * matches only up to a character that is no letter. */
static const struct {
  const char *name, *sections;
} types[] = {
    {"function", ""},
    {"socket_filter", "socket sk_filter/"},
    {"kprobe", "kprobe kretprobe uprobe uretprobe ksyscall kretsyscall usdt"},
    {"sched_cls", "tc/ tcx/ netkit/ classifier cls/ ingress/ egress/"},
    {"sched_act", "action/ act/"},
    {"tracepoint", "tracepoint tp/"},
    {"xdp", "xdp"},
    {"perf_event", "perf_event"},
    {"cgroup_skb", "cgroup_skb cgroup/skb"},
    {"cgroup_sock", "cgroup/sock cgroup/post_bind"},
    {"lwt_in", "lwt_in"},
    {"lwt_out", "lwt_out"},
    {"lwt_xmit", "lwt_xmit"},
    {"sock_ops", "sockops"},
    {"sk_skb", "sk_skb"},
    {"cgroup_device", "cgroup/dev"},
    {"sk_msg", "sk_msg"},
    {"raw_tracepoint", "raw_tracepoint raw_tp"},
    {"cgroup_sock_addr", "cgroup/bind cgroup/connect cgroup/sendmsg cgroup/recvmsg "
                         "cgroup/getpeername cgroup/getsockname"},
    {"lwt_seg6local", "lwt_seg6local"},
    {"lirc_mode2", "lirc_mode2"},
    {"sk_reuseport", "sk_reuseport"},
    {"flow_dissector", "flow_dissector"},
    {"cgroup_sysctl", "cgroup/sysctl"},
    {"raw_tracepoint_writable", "raw_tracepoint.w raw_tp.w"},
    {"cgroup_sockopt", "cgroup/getsockopt cgroup/setsockopt"},
    {"tracing", "tp_btf fentry fexit fsession fmod_ret iter/"},
    {"struct_ops", "struct_ops"},
    {"ext", "freplace"},
    {"lsm", "lsm/"},
    {"sk_lookup", "sk_lookup"},
    {"syscall", "syscall/"},
    {"netfilter", "netfilter"},
};

static bool matches(const char *section, const char *prefix, size_t length) {
  if (prefix[length - 1] != '/')
    return !strncmp(section, prefix, length);
  return !strncmp(section, prefix, length - 1) &&
         (section[length - 1] < 'a' || section[length - 1] > 'z');
}

/* The longest prefix decides. libbpf does not load a section that starts with '?' unless asked. */
static uint32_t type_of_section(const char *section) {
  uint32_t found = GRAFT_BPF_PROGRAM_FUNCTION;
  size_t longest = 0;
  section += *section == '?';
  for (uint32_t type = 1; type < COUNT_OF(types); type++) {
    for (const char *prefix = types[type].sections; *prefix;) {
      size_t length = strcspn(prefix, " ");
      if (length > longest && matches(section, prefix, length)) {
        found = type;
        longest = length;
      }
      prefix += length + (prefix[length] == ' ');
    }
  }
  return found;
}

void program_set_type(graft_bpf_program *program, uint32_t type) {
  program->type = type;
  switch (type) {
  case GRAFT_BPF_PROGRAM_XDP:
    program->input_kind = INPUT_XDP;
    break;
  case GRAFT_BPF_PROGRAM_SOCKET_FILTER:
  case GRAFT_BPF_PROGRAM_SCHED_CLS:
  case GRAFT_BPF_PROGRAM_SCHED_ACT:
  case GRAFT_BPF_PROGRAM_CGROUP_SKB:
  case GRAFT_BPF_PROGRAM_LWT_IN:
  case GRAFT_BPF_PROGRAM_LWT_OUT:
  case GRAFT_BPF_PROGRAM_LWT_XMIT:
  case GRAFT_BPF_PROGRAM_LWT_SEG6LOCAL:
  case GRAFT_BPF_PROGRAM_SK_SKB:
  case GRAFT_BPF_PROGRAM_FLOW_DISSECTOR:
    program->input_kind = INPUT_SKB;
    break;
  default:
    program->input_kind = INPUT_BYTES;
  }
}

bool is_program_type(uint32_t type) {
  return type < COUNT_OF(types);
}

/* The id of what a function's first parameter points at, or zero. */
static uint32_t first_parameter_target(const struct btf *btf, struct btf_type function) {
  struct btf_type prototype = btf_type(btf, function.value);
  if (prototype.kind != BTF_PROTOTYPE || !prototype.count)
    return 0;
  struct btf_type pointer = btf_plain_type(btf, load32(prototype.data + 4));
  return pointer.kind == BTF_POINTER ? pointer.value : 0;
}

static int compare_names(const void *left, const void *right) {
  const graft_bpf_program *const *a = left, *const *b = right;
  if ((*a)->source != (*b)->source)
    return (*a)->source < (*b)->source ? -1 : 1;
  return strcmp((*a)->name, (*b)->name);
}

static bool find_context_types(struct vm *vm, struct arena *scratch) {
  size_t count = vm->functions.count, size = sizeof(graft_bpf_program *);
  graft_bpf_program **sorted = NULL;
  for (const struct source *source = vm->sources; source < vm->sources + vm->source_count;
       source++) {
    const struct btf *btf = &source->btf;
    if (btf->offsets.count && !sorted) {
      sorted = (graft_bpf_program **)arena_alloc(scratch, count * size);
      if (!sorted)
        return false;
      for (size_t i = 0; i < count; i++)
        sorted[i] = &vm->functions.items[i];
      qsort((void *)sorted, count, size, compare_names);
    }
    for (uint32_t id = 1; id <= btf->offsets.count; id++) {
      struct btf_type type = btf_type(btf, id);
      if (type.kind != BTF_FUNCTION)
        continue;
      const graft_bpf_program *key = &(graft_bpf_program){.name = type.name, .source = source};
      graft_bpf_program **found = (graft_bpf_program **)bsearch(
          (const void *)&key, (const void *)sorted, count, size, compare_names);
      if (found)
        (*found)->context_type = (graft_bpf_type){btf, first_parameter_target(btf, type)};
    }
  }
  return true;
}

/* Loaders such as iproute2 take a tc program from a section of any name. */
static uint32_t type_of_context(graft_bpf_type context, uint32_t otherwise) {
  const char *name = btf_plain_type(context.btf, context.id).name;
  if (!strcmp(name, "__sk_buff"))
    return GRAFT_BPF_PROGRAM_SCHED_CLS;
  return strcmp(name, "xdp_md") ? otherwise : GRAFT_BPF_PROGRAM_XDP;
}

bool vm_find_program_types(struct vm *vm, struct arena *scratch) {
  if (!find_context_types(vm, scratch))
    return false;
  const char *section = NULL;
  uint32_t section_type = 0;
  VECTOR_FOR_EACH (function, &vm->functions) {
    if (function->section != section)
      section_type = function->is_outside_text ? type_of_section(function->section) : 0;
    section = function->section;
    program_set_type(function, section_type);
    if (function->input_kind == INPUT_BYTES && function->context_type.id)
      program_set_type(function, type_of_context(function->context_type, section_type));
  }
  return true;
}

static uint32_t context_type_size(const graft_bpf_program *program) {
  graft_bpf_type type = program->context_type;
  return type.id ? btf_size(type.btf, type.id) : 0;
}

uint64_t plain_context_size(const graft_bpf_program *program, size_t given) {
  uint64_t declared = min_u64(context_type_size(program), LARGEST_TYPED_CONTEXT);
  return max_u64(max_u64(given, declared), SMALLEST_PLAIN_CONTEXT);
}

void graft_bpf_program_get_info(const graft_bpf_program *program, graft_bpf_program_info *info) {
  const struct bpf_function *code = &vm_function_at(program->vm, program->code.start)->code;
  graft_bpf_program_info ours = {
      .name = program->name,
      .section = program->section,
      .object = program->source->name,
      .type = program->type,
      .type_name = types[program->type].name,
      .takes_packet = program->input_kind != INPUT_BYTES,
      .instruction_count = code->end - code->start,
      .context_type = program->context_type.id ? &program->context_type : NULL,
      .context_size = context_type_size(program),
  };
  if (ours.takes_packet)
    ours.context_size =
        program->input_kind == INPUT_XDP ? sizeof(struct xdp_context) : sizeof(struct skb_context);
  options_write(info, &ours, sizeof ours);
}

const char *graft_bpf_verdict_name(const graft_bpf_program *program, uint64_t result) {
  static const char xdp[][13] = {"XDP_ABORTED", "XDP_DROP", "XDP_PASS", "XDP_TX", "XDP_REDIRECT"};
  static const char tc[][18] = {
      "TC_ACT_UNSPEC", "TC_ACT_OK",     "TC_ACT_RECLASSIFY", "TC_ACT_SHOT",     "TC_ACT_PIPE",
      "TC_ACT_STOLEN", "TC_ACT_QUEUED", "TC_ACT_REPEAT",     "TC_ACT_REDIRECT", "TC_ACT_TRAP"};
  static const char socket[][8] = {"SK_DROP", "SK_PASS"};
  static const char tunnel[][13] = {[0] = "BPF_OK", [2] = "BPF_DROP", [7] = "BPF_REDIRECT"};
  uint32_t verdict = result; /* the kernel ignores the upper half */
  switch (program->type) {
  case GRAFT_BPF_PROGRAM_XDP:
    return verdict < COUNT_OF(xdp) ? xdp[verdict] : NULL;
  case GRAFT_BPF_PROGRAM_SCHED_CLS:
  case GRAFT_BPF_PROGRAM_SCHED_ACT:
    verdict++; /* the first is -1 */
    return verdict < COUNT_OF(tc) ? tc[verdict] : NULL;
  case GRAFT_BPF_PROGRAM_SK_SKB:
  case GRAFT_BPF_PROGRAM_CGROUP_SKB:
    return verdict < COUNT_OF(socket) ? socket[verdict] : NULL;
  case GRAFT_BPF_PROGRAM_SOCKET_FILTER: /* its result is a length */
    return NULL;
  default:
    if (program->input_kind == INPUT_SKB && verdict < COUNT_OF(tunnel) && *tunnel[verdict])
      return tunnel[verdict];
    return NULL;
  }
}
