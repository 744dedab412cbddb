/* An XDP filter that drops IPv4 packets from blocked addresses, and counts them. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/ip.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 1024);
  __type(key, __be32);
  __type(value, __u64); /* packets dropped */
} blocked SEC(".maps");

__u64 passed;

SEC("xdp") int filter(struct xdp_md *context) {
  struct ethhdr *ethernet = (void *)(long)context->data;
  struct iphdr *ip = (void *)(ethernet + 1);
  if ((void *)(ip + 1) <= (void *)(long)context->data_end &&
      ethernet->h_proto == bpf_htons(ETH_P_IP)) {
    __u64 *dropped = bpf_map_lookup_elem(&blocked, &ip->saddr);
    if (dropped) {
      __sync_fetch_and_add(dropped, 1);
      return XDP_DROP;
    }
  }
  __sync_fetch_and_add(&passed, 1);
  return XDP_PASS;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
