/* Compiled BPF obeys x86-64's shadow stack and indirect branch tracking. Few systems enforce them,
 * so this steps through a child process and enforces them itself. */
#include "support/bpf.h"

#ifdef __x86_64__
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

static const char source[] =
    "typedef unsigned long long u64;\n"
    "__noinline u64 leaf(u64 *at) { return *at; }\n"
    "__noinline u64 deep(u64 *at) { u64 (*volatile f)(u64 *) = leaf; return f(at) + 1; }\n"
    "static long each(u64 i, u64 *at) { return deep(at) + 1 == i; }\n"
    "u64 good = 5;\n"
    "u64 jump(u64 x) { static void *volatile to[] = {&&a, &&b}; goto *to[x]; a: return 1;\n"
    "  b: return bpf_loop(2, each, &good, 0) + 4; }\n"
    "u64 trap_in_callback(u64 *at) { return bpf_loop(2, each, at, 0) + 1; }\n"
    "SEC(\"xdp\") int pass(void *xdp) { return XDP_PASS; }\n";

enum {
  DEEPEST = 256,
  SHADOW_TOP = 0x70000000,
};

struct tracer {
  graft_session *session;
  pid_t child;
  struct user_regs_struct registers;
  uint64_t shadow[DEEPEST];
  size_t depth;
  unsigned drops, tracked_branches;
};

static uint64_t peek(const struct tracer *tracer, uint64_t address) {
  return ptrace(PTRACE_PEEKDATA, tracer->child, (void *)address, NULL);
}

static bool is_compiled_bpf(const struct tracer *tracer, uint64_t address) {
  graft_location location = {.size = sizeof location};
  return graft_symbolize(tracer->session, (void *)address, &location);
}

/* rdsspq and incsspq, on rax, rcx or rbx. False for any other instruction. */
static bool emulate(struct tracer *tracer, uint64_t bytes) {
  struct user_regs_struct *now = &tracer->registers;
  unsigned long long *operands[8] = {&now->rax, &now->rcx, NULL, &now->rbx};
  unsigned long long *operand = operands[bytes >> 32 & 7];
  if ((bytes & 0xf8ffffffff) == 0xc81e0f48f3 && operand) {
    *operand = SHADOW_TOP - 8 * tracer->depth;
  } else if ((bytes & 0xf8ffffffff) == 0xe8ae0f48f3 && operand) {
    assert_in_range(*operand, 1, tracer->depth);
    tracer->depth -= *operand;
    tracer->drops++;
  } else {
    return false;
  }
  now->rip += 5;
  assert_int_equal(ptrace(PTRACE_SETREGS, tracer->child, NULL, now), 0);
  return true;
}

/* False once the child has exited. */
static bool step(struct tracer *tracer) {
  static const uint8_t prefixes[] = {0x2e, 0x3e, 0x67, 0xf2, 0xf3};
  struct user_regs_struct *now = &tracer->registers;
  uint64_t from = now->rip, bytes = peek(tracer, from);
  if (emulate(tracer, bytes))
    return true;
  bool is_tracked = true;
  for (; (bytes & 0xf0) == 0x40 || memchr(prefixes, (uint8_t)bytes, sizeof prefixes); bytes >>= 8)
    is_tracked &= (uint8_t)bytes != 0x3e;
  unsigned opcode = (uint8_t)bytes, group = opcode == 0xff ? bytes >> 11 & 7 : 0;

  int status = 0;
  assert_int_equal(ptrace(PTRACE_SINGLESTEP, tracer->child, NULL, NULL), 0);
  waitpid(tracer->child, &status, 0);
  if (!WIFSTOPPED(status)) {
    assert_int_equal(status, 0);
    return false;
  }
  assert_int_equal(WSTOPSIG(status), SIGTRAP);
  assert_int_equal(ptrace(PTRACE_GETREGS, tracer->child, NULL, now), 0);
  if (opcode == 0xe8 || group == 2) {
    assert_true(tracer->depth < DEEPEST);
    tracer->shadow[tracer->depth++] = peek(tracer, now->rsp);
  } else if (opcode == 0xc3 && tracer->depth) {
    assert_int_equal(now->rip, tracer->shadow[--tracer->depth]);
  }
  if ((group == 2 || group == 4) && is_tracked &&
      (is_compiled_bpf(tracer, from) || is_compiled_bpf(tracer, now->rip))) {
    assert_int_equal((uint32_t)peek(tracer, now->rip), 0xfa1e0ff3); /* endbr64 */
    tracer->tracked_branches++;
  }
  return true;
}

static bool run_programs(const graft_module *module) {
  static const uint8_t frame[64];
  graft_bpf_packet packets[3];
  for (size_t i = 0; i < 3; i++)
    packets[i] = (graft_bpf_packet){.data = frame, .data_size = sizeof frame};
  graft_bpf_run_options one = {sizeof one, .arguments = {1}};
  uint64_t result = 0;
  return graft_bpf_run(graft_bpf_find_program(module, "jump", NULL), &one, &result, NULL) &&
         result == 6 &&
         !graft_bpf_run(graft_bpf_find_program(module, "trap_in_callback", NULL), &one, NULL,
                        NULL) &&
         graft_bpf_run_batch(graft_bpf_find_program(module, "pass", NULL), NULL, packets, 3,
                             NULL) == 3 &&
         graft_bpf_run(
             graft_bpf_find_program(module, "pass", NULL),
             &(graft_bpf_run_options){sizeof one, .data = frame, .data_size = sizeof frame},
             &result, NULL);
}

static void returns_and_indirect_branches_are_legal(void **state) {
  const graft_module *module = must_load(*state, "test.bpf.o", compile_bpf(source));
  /* Once beforehand, so that there is less to step through. */
  assert_true(run_programs(module));
  struct tracer tracer = {.session = *state, .child = fork()};
  if (tracer.child == 0) {
    if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) != 0 || raise(SIGSTOP) != 0)
      _exit(EXIT_SKIPPED);
    _exit(!run_programs(module));
  }
  int status = 0;
  waitpid(tracer.child, &status, 0);
  if (!WIFSTOPPED(status))
    skip();
  assert_int_equal(ptrace(PTRACE_GETREGS, tracer.child, NULL, &tracer.registers), 0);
  while (step(&tracer))
    continue;
  /* The trap leaves the callback, and then the program. */
  assert_int_equal(tracer.drops, 2);
  assert_true(tracer.tracked_branches >= 3);
}

int main(void) {
  const struct CMUnitTest tests[] = {IN_SESSION(returns_and_indirect_branches_are_legal)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
#else
int main(void) {
  return EXIT_SKIPPED;
}
#endif
