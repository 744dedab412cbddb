/* A firewall's work on one packet: parse it, look its source up, look its service up, and count it.
 * As BPF it uses two hash maps. Natively it uses plain open-addressed tables, with no lock and no
 * bounds checks, and reads the packet where it is. */
#include "lookups.h"

#ifdef __bpf__
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, TABLE_SIZE);
  __type(key, u32);
  __type(value, u64);
} sources SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, TABLE_SIZE);
  __type(key, struct service);
  __type(value, u64);
} services SEC(".maps");

#define find_source(key) bpf_map_lookup_elem(&sources, key)
#define find_service(key) bpf_map_lookup_elem(&services, key)
#else
static struct slot {
  u64 key, value;
} sources[2 * TABLE_SIZE], services[2 * TABLE_SIZE];

/* The key's slot, or the empty one where it belongs. */
static struct slot *slot_for(struct slot *table, u64 key) {
  u32 place = key * 0x9e3779b97f4a7c15 >> 53;
  while (table[place].key && table[place].key != key)
    place = (place + 1) % (2 * TABLE_SIZE);
  return &table[place];
}

static u64 *find(struct slot *table, u64 key) {
  struct slot *slot = slot_for(table, key);
  return slot->key ? &slot->value : 0;
}

static u64 service_number(const struct service *service) {
  return (u64)service->port << 32 | service->address;
}

#define find_source(key) find(sources, *(key))
#define find_service(key) find(services, service_number(key))

void allow(u32 source, const struct service *service) {
  slot_for(sources, source)->key = source;
  slot_for(services, service_number(service))->key = service_number(service);
}
#endif

static inline __attribute__((always_inline)) u32 judge(const u8 *data, const u8 *end) {
  const struct headers *headers = (const void *)(data + ETHERNET_BYTES);
  if ((const u8 *)(headers + 1) > end || *(const u16 *)(data + TYPE_OFFSET) != IPV4_TYPE)
    return DROP;
  u32 source = headers->source;
  u64 *packets = find_source(&source);
  if (!packets)
    return DROP;
  struct service service = {headers->destination, headers->destination_port};
  u64 *bytes = find_service(&service);
  if (!bytes)
    return DROP;
  *packets += 1;
  *bytes += end - data;
  return PASS;
}

#ifdef __bpf__
SEC("xdp") int filter(struct xdp_md *context) {
  return judge((const u8 *)(long)context->data, (const u8 *)(long)context->data_end);
}

SEC("xdp") int empty(struct xdp_md *context) {
  return PASS;
}
#else
u64 run(const u8 *data, u64 size) {
  return judge(data, data + size);
}
#endif
