/* Compiled into count.bpf.o, so that the tests need no compiler for BPF:
 *
 *   clang -target bpf -O2 -g -fdebug-compilation-dir=. -c count.bpf.c && llvm-strip -g count.bpf.o
 */
#define SEC(name) __attribute__((section(name), used))

struct xdp_md {
  unsigned data, data_end;
};

struct {
  int (*type)[1]; /* BPF_MAP_TYPE_HASH */
  int (*max_entries)[4];
  unsigned *key;
  long *value;
} counts SEC(".maps");

static long *(*const map_lookup_elem)(void *map, const void *key) = (void *)1;

SEC("xdp") int count(struct xdp_md *packet) {
  unsigned length = packet->data_end - packet->data;
  long *seen = map_lookup_elem(&counts, &length);
  if (seen)
    ++*seen;
  return 2; /* XDP_PASS */
}

long peek(const long *address) {
  return *address;
}
