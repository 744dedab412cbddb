/* A host that runs an untrusted BPF plugin, and gives it a function, a numbered helper, a variable
 * and some instructions of its own.
 *
 *   clang-22 -target bpf -O2 -c plugin.bpf.c
 *   cc main.c $(pkg-config --cflags --libs graft) -o helpers
 *   ./helpers plugin.bpf.o */
#include <graft/bpf.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
  REPORT_HELPER = 1000
};

static const int64_t factor = 4, width = 10;

static const uint8_t add_code[] = {
    0xbf, 0x10, 0, 0, 0, 0, 0, 0, /* r0 = r1 */
    0x0f, 0x20, 0, 0, 0, 0, 0, 0, /* r0 += r2 */
    0x95, 0,    0, 0, 0, 0, 0, 0, /* exit */
};

/* The plugin's pointers are only numbers, until graft has checked them. */
static uint64_t read_setting(graft_bpf_call *call, const uint64_t arguments[5], void *context) {
  (void)context;
  const char *name = graft_bpf_readable(call, arguments[0], arguments[1]);
  void *value = graft_bpf_writable(call, arguments[2], sizeof width);
  if (!name || !value)
    return 0; /* the run traps */
  if (arguments[1] == strlen("width") && !memcmp(name, "width", arguments[1]))
    memcpy(value, &width, sizeof width);
  else
    graft_bpf_fail(call, "there is no such setting");
  return 0;
}

static uint64_t report(graft_bpf_call *call, const uint64_t arguments[5], void *file) {
  (void)call;
  fprintf(file, "the plugin reports %" PRIu64 "\n", arguments[0]);
  return 0;
}

static graft_module *link_plugin(graft_session *session, const char *path, graft_error **error) {
  graft_link *link = graft_link_new(session, NULL, error);
  graft_bpf_add_function(link, "read_setting", read_setting, NULL);
  graft_bpf_add_helper(link, REPORT_HELPER, report, stdout);
  graft_bpf_add_variable(link, "factor", &factor, sizeof factor);
  graft_bpf_add_code(link, "add", add_code, sizeof add_code);
  graft_link_add_file(link, path, 0);
  return graft_link_finish(link, error);
}

static void run(const graft_bpf_program *program, uint64_t argument) {
  graft_bpf_run_options options = {.size = sizeof options, .arguments = {argument}};
  uint64_t result;
  graft_error *trap;
  if (!graft_bpf_run(program, &options, &result, &trap))
    printf("stopped: %s\n", graft_error_message(trap));
  graft_error_free(trap);
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s plugin.bpf.o\n", argv[0]);
    return 2;
  }
  graft_error *error;
  graft_session *session = graft_session_new(NULL, &error);
  graft_module *module = session ? link_plugin(session, argv[1], &error) : NULL;
  const graft_bpf_program *start = module ? graft_bpf_find_program(module, "start", &error) : NULL;
  if (start) {
    run(start, 0);
    run(start, 1);
  } else {
    fprintf(stderr, "%s\n", graft_error_message(error));
  }
  graft_error_free(error);
  graft_session_free(session);
  return start ? 0 : 1;
}
