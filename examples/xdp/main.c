/* Unit tests for an XDP filter, with no root and no kernel.
 *
 *   clang-22 -target bpf -O2 -g -I/usr/include/x86_64-linux-gnu -c filter.bpf.c
 *   cc main.c $(pkg-config --cflags --libs graft) -o xdp
 *   ./xdp filter.bpf.o */
#include <graft/bpf.h>

#include <arpa/inet.h>
#include <linux/bpf.h>
#include <stdio.h>
#include <string.h>

enum {
  FRAME_BYTES = 34, /* an Ethernet header and an IPv4 header */
  SOURCE_OFFSET = 26,
};

static int failures;

static void expect(const char *what, uint64_t actual, uint64_t expected) {
  printf("%s: %s\n", actual == expected ? "ok" : "FAILED", what);
  failures += actual != expected;
}

/* The verdict on the first `size` bytes of a frame. A read past its end would trap. */
static uint64_t send_from(const graft_bpf_program *filter, in_addr_t source, size_t size) {
  uint8_t frame[FRAME_BYTES] = {[12] = 0x08, [14] = 0x45};
  memcpy(frame + SOURCE_OFFSET, &source, sizeof source);
  graft_bpf_run_options packet = {.size = sizeof packet, .data = frame, .data_size = size};
  uint64_t verdict = XDP_ABORTED;
  graft_error *error;
  if (!graft_bpf_run(filter, &packet, &verdict, &error))
    printf("%s\n", graft_error_message(error));
  graft_error_free(error);
  return verdict;
}

static void test(const graft_bpf_program *filter, graft_bpf_map *blocked, const uint64_t *passed) {
  in_addr_t spammer = inet_addr("192.0.2.66"), friend = inet_addr("192.0.2.1");
  uint64_t dropped = 0;
  expect("all pass at first", send_from(filter, spammer, FRAME_BYTES), XDP_PASS);

  graft_bpf_map_update(blocked, &spammer, &dropped, GRAFT_BPF_ANY);
  expect("a blocked address is dropped", send_from(filter, spammer, FRAME_BYTES), XDP_DROP);
  expect("another still passes", send_from(filter, friend, FRAME_BYTES), XDP_PASS);
  expect("a cut frame passes", send_from(filter, spammer, SOURCE_OFFSET + 2), XDP_PASS);
  graft_bpf_map_lookup(blocked, &spammer, &dropped);
  expect("the drop is counted", dropped, 1);

  graft_bpf_map_delete(blocked, &spammer);
  expect("an address can be unblocked", send_from(filter, spammer, FRAME_BYTES), XDP_PASS);
  expect("passes are counted", *passed, 4);
}

static bool load_and_test(graft_session *session, const char *path, graft_error **error) {
  graft_link *link = graft_link_new(session, NULL, error);
  if (!link)
    return false;
  /* A filter that loops for ever then fails its test, instead of hanging it. */
  graft_bpf_options options = {.size = sizeof options, .max_steps = 10000};
  graft_bpf_configure(link, &options);
  graft_link_add_file(link, path, 0);
  graft_module *module = graft_link_finish(link, error);
  const graft_bpf_program *filter = module ? graft_bpf_find_program(module, "filter", error) : NULL;
  if (!filter)
    return false;

  graft_bpf_map *blocked = graft_bpf_find_map(module, "blocked");
  const uint64_t *passed = graft_lookup(module, "passed");
  expect("it has its map and its counter", blocked && passed, true);
  if (blocked && passed)
    test(filter, blocked, passed);
  return true;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s filter.bpf.o\n", argv[0]);
    return 2;
  }
  graft_error *error;
  graft_session *session = graft_session_new(NULL, &error);
  if (!session || !load_and_test(session, argv[1], &error)) {
    fprintf(stderr, "%s\n", graft_error_message(error));
    failures++;
  }
  graft_error_free(error);
  graft_session_free(session);
  return failures != 0;
}
