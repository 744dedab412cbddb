/* The kernel's types of program, and the contexts that graft builds for those that take a packet.
 * The structs are written out here, since a system's <linux/bpf.h> may be older than a program's.
 */
#ifndef GRAFT_BACKEND_BPF_CONTEXT_H
#define GRAFT_BACKEND_BPF_CONTEXT_H

#include "backend/bpf/vm.h"

struct __attribute__((may_alias)) xdp_context {
  uint32_t data, data_end, data_meta;
  uint32_t ingress_ifindex, rx_queue_index, egress_ifindex;
};

struct __attribute__((may_alias)) skb_context {
  uint32_t len, pkt_type, mark, queue_mapping, protocol;
  uint32_t vlan_present, vlan_tci, vlan_proto;
  uint32_t priority, ingress_ifindex, ifindex, tc_index, cb[5], hash, tc_classid;
  uint32_t data, data_end, napi_id;
  uint32_t family, remote_ip4, local_ip4, remote_ip6[4], local_ip6[4], remote_port, local_port;
  uint32_t data_meta;
  uint64_t flow_keys, tstamp;
  uint32_t wire_len, gso_segs;
  uint64_t sk;
  uint32_t gso_size;
  uint8_t tstamp_type;
  uint64_t hwtstamp;
};

/* The memory after the stack of a run with a packet: room for the context, room in front of the
 * packet, the packet, and room to grow. The limits are those of BPF_PROG_TEST_RUN. */
enum {
  CONTEXT_ROOM = 256,
  HEADROOM = 256,
  XDP_USABLE_HEADROOM = 216,
  XDP_LONGEST_FRAME = 3520,
  XDP_JUMBO_TAILROOM = 256, /* of a packet that the kernel would have split */
  SKB_LONGEST = 16064,

  ETHERNET_HEADER_BYTES = 14,
  LOOPBACK_INDEX = 1,

  /* Ethernet types, as a little-endian load gives them. */
  PROTOCOL_IPV4 = 0x0008,
  PROTOCOL_IPV6 = 0xdd86,
  PROTOCOL_VLAN = 0x0081,
  PROTOCOL_OUTER_VLAN = 0xa888,
};

static inline uint64_t first_packet_address(const graft_bpf_call *run) {
  return run->context + CONTEXT_ROOM + HEADROOM;
}

static inline struct xdp_context *xdp_of(const graft_bpf_call *run) {
  return (struct xdp_context *)(void *)run_memory(run, run->context);
}

static inline struct skb_context *skb_of(const graft_bpf_call *run) {
  return (struct skb_context *)(void *)run_memory(run, run->context);
}

/* Whether the kernel has a type of that number. */
bool is_program_type(uint32_t type);

/* Sets a program's type and input_kind. */
void program_set_type(graft_bpf_program *program, uint32_t type);

/* Gives each function the type that its section or its first parameter implies. */
bool vm_find_program_types(struct vm *vm, struct arena *scratch);

/* The size of the context of a program that takes no packet: at least as much as it is given. */
uint64_t plain_context_size(const graft_bpf_program *program, size_t given);

/* These fill in the context of a packet that is in place, from run->packet to its end. */
bool start_given_xdp_context(graft_bpf_call *run, struct bytes given, graft_error **error);
bool start_skb_context(graft_bpf_call *run, struct bytes given, uint64_t flags,
                       graft_error **error);

/* Shows the packet's bounds in the context again. */
void update_context(graft_bpf_call *run);

/* The protocol that a type field stands for, with the bytes that follow it. */
uint16_t ethernet_protocol(const uint8_t *type_field, uint64_t size);

/* Turns the context's addresses into offsets from `start`, after the run. */
void make_context_relative(graft_bpf_call *run, uint64_t start);

#endif
