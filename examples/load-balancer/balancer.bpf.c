/* A layer-4 load balancer with direct server return. It picks a backend for each new flow to a
 * service, remembers the choice, and sends the packet on inside an IP-in-IP tunnel. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

enum {
  MOST_BACKENDS = 8,
  FRAGMENT_BITS = 0x3fff
};

/* Addresses are in network order, and ports in the host's. */
struct service {
  __u8 address[4];
  __u16 port;
  __u16 protocol;
};

struct backends {
  __u32 count;
  __u8 addresses[MOST_BACKENDS][4];
};

struct flow {
  struct service service;
  __u8 client[4];
  __u32 client_port;
};

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 64);
  __type(key, struct service);
  __type(value, struct backends);
} services SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 4096);
  __type(key, struct flow);
  __type(value, __u8[4]);
} flows SEC(".maps");

const volatile __be32 own_address;

struct {
  __u64 forwarded, dropped;
} counters;

/* Returns the backend's address, or NULL if the service has none. */
static const __u8 *choose_backend(const struct flow *flow, const struct backends *backends) {
  const __u8 *known = bpf_map_lookup_elem(&flows, flow);
  if (known)
    return known;
  __u32 index = backends->count ? bpf_get_prandom_u32() % backends->count : MOST_BACKENDS;
  if (index >= MOST_BACKENDS)
    return NULL;
  bpf_map_update_elem(&flows, flow, backends->addresses[index], BPF_ANY);
  return backends->addresses[index];
}

static int encapsulate(struct xdp_md *packet, const __u8 *backend, __u16 inner_length) {
  if (bpf_xdp_adjust_head(packet, -(int)sizeof(struct iphdr)))
    return XDP_DROP;
  struct ethhdr *ethernet = (void *)(long)packet->data;
  struct iphdr *outer = (void *)(ethernet + 1);
  struct ethhdr *old_ethernet = (void *)ethernet + sizeof *outer;
  if ((void *)(outer + 1) > (void *)(long)packet->data_end)
    return XDP_DROP;
  /* The packet goes back to the router that it came from. */
  __builtin_memcpy(ethernet->h_dest, old_ethernet->h_source, ETH_ALEN);
  __builtin_memcpy(ethernet->h_source, old_ethernet->h_dest, ETH_ALEN);
  ethernet->h_proto = bpf_htons(ETH_P_IP);
  *outer = (struct iphdr){.version = 4,
                          .ihl = sizeof *outer / 4,
                          .tot_len = bpf_htons(inner_length + sizeof *outer),
                          .ttl = 64,
                          .protocol = IPPROTO_IPIP};
  outer->saddr = own_address;
  __builtin_memcpy(&outer->daddr, backend, 4);
  __u32 sum = bpf_csum_diff(NULL, 0, (void *)outer, sizeof *outer, 0);
  sum = (sum & 0xffff) + (sum >> 16);
  outer->check = ~(sum + (sum >> 16));
  return XDP_TX;
}

SEC("xdp") int balance(struct xdp_md *packet) {
  struct ethhdr *ethernet = (void *)(long)packet->data;
  struct iphdr *ip = (void *)(ethernet + 1);
  __be16 *ports = (void *)(ip + 1);
  if ((void *)(ports + 2) > (void *)(long)packet->data_end ||
      ethernet->h_proto != bpf_htons(ETH_P_IP) || ip->ihl != sizeof *ip / 4 ||
      (ip->frag_off & bpf_htons(FRAGMENT_BITS)))
    return XDP_PASS;

  struct flow flow = {.service = {.port = bpf_ntohs(ports[1]), .protocol = ip->protocol},
                      .client_port = bpf_ntohs(ports[0])};
  __builtin_memcpy(flow.service.address, &ip->daddr, 4);
  __builtin_memcpy(flow.client, &ip->saddr, 4);
  const struct backends *backends = bpf_map_lookup_elem(&services, &flow.service);
  if (!backends)
    return XDP_PASS;
  const __u8 *backend = choose_backend(&flow, backends);
  int verdict = backend ? encapsulate(packet, backend, bpf_ntohs(ip->tot_len)) : XDP_DROP;
  __sync_fetch_and_add(verdict == XDP_TX ? &counters.forwarded : &counters.dropped, 1);
  return verdict;
}

char licence[] SEC("license") = "Dual MIT/GPL";
