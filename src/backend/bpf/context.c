#include "backend/bpf/context.h"

#include "base/options.h"

enum {
  PACKET_HOST,
  PACKET_BROADCAST,
  PACKET_MULTICAST,
  PACKET_OTHER_HOST,
};

enum {
  ADDRESS_BYTES = 6,
  TYPE_OFFSET = 12,
  SMALLEST_TYPE = 0x600, /* a lower number is a length */
  PROTOCOL_802_3 = 0x0100,
  PROTOCOL_802_2 = 0x0400,
  FAMILY_IPV4 = 2,
  FAMILY_IPV6 = 10,
  FLOW_KEYS_BYTES = 56,
};

_Static_assert(sizeof(struct skb_context) == 192, "the size of struct __sk_buff");
_Static_assert(sizeof(struct skb_context) + FLOW_KEYS_BYTES <= CONTEXT_ROOM, "they share the room");

void update_context(graft_bpf_call *run) {
  run->state.needs_cleanup = true;
  if (run->input_kind == INPUT_XDP) {
    struct xdp_context *xdp = xdp_of(run);
    xdp->data = run->packet;
    xdp->data_end = run_end(run);
    xdp->data_meta = run->metadata;
  } else {
    struct skb_context *skb = skb_of(run);
    skb->data = skb->data_meta = run->metadata = run->packet;
    skb->data_end = run_end(run);
    skb->len = run_end(run) - run->packet;
  }
}

void make_context_relative(graft_bpf_call *run, uint64_t start) {
  if (run->input_kind == INPUT_XDP) {
    struct xdp_context *xdp = xdp_of(run);
    xdp->data = run->packet - start;
    xdp->data_end = run_end(run) - start;
    xdp->data_meta = 0;
  } else if (run->input_kind == INPUT_SKB) {
    struct skb_context *skb = skb_of(run);
    skb->data = skb->data_meta = run->packet - start;
    skb->data_end = run_end(run) - start;
    skb->flow_keys = 0;
  }
}

/* A newer kernel's struct may be longer, if it sets nothing there. */
static bool copy_context(graft_bpf_call *run, struct bytes given, const char *type,
                         graft_error **error) {
  for (size_t i = run->context_size; i < given.size; i++)
    if (given.data[i])
      return error_set(error, GRAFT_ERROR_USAGE,
                       "the context of '%s' sets byte %zu, past the end of a struct %s",
                       run->program->name, i, type);
  uint8_t *context = memset(run_memory(run, run->context), 0, run->context_size);
  if (given.size)
    memcpy(context, given.data, min_u64(given.size, run->context_size));
  return true;
}

bool start_given_xdp_context(graft_bpf_call *run, struct bytes given, graft_error **error) {
  if (!copy_context(run, given, "xdp_md", error))
    return false;
  struct xdp_context *xdp = xdp_of(run);
  if (xdp->data % 4 || xdp->data > min_u64(run->data_size, XDP_USABLE_HEADROOM))
    return error_set(error, GRAFT_ERROR_USAGE,
                     "xdp_md.data is the size of the metadata, so it must be a multiple of 4, at "
                     "most %d, and within the data",
                     XDP_USABLE_HEADROOM);
  /* Metadata takes up headroom, so the packet itself goes where it always does. */
  run->metadata = run->lowest_shown = run->packet - xdp->data;
  memmove(run_memory(run, run->metadata), run_memory(run, run->packet), run->data_size);
  run_set_end(run, run->metadata + run->data_size);
  if (!xdp->ingress_ifindex)
    xdp->ingress_ifindex = LOOPBACK_INDEX;
  update_context(run);
  return true;
}

uint16_t ethernet_protocol(const uint8_t *type_field, uint64_t size) {
  if (__builtin_bswap16(load16(type_field)) >= SMALLEST_TYPE)
    return load16(type_field);
  return size >= 4 && load16(type_field + 2) == 0xffff ? PROTOCOL_802_3 : PROTOCOL_802_2;
}

/* As for the loopback device, whose address is all zeros. So is its broadcast address, which makes
 * an Ethernet broadcast one more multicast. */
static uint32_t packet_type(const uint8_t *destination) {
  if (destination[0] & 1)
    return PACKET_MULTICAST;
  return memcmp(destination, "\0\0\0\0\0\0", ADDRESS_BYTES) ? PACKET_OTHER_HOST : PACKET_HOST;
}

/* The kernel makes up a socket that has sent the packet. */
static void describe_socket(struct skb_context *skb, const uint8_t *header, uint64_t size) {
  if (skb->protocol == PROTOCOL_IPV4) {
    skb->family = FAMILY_IPV4;
    if (size >= 20) {
      skb->local_ip4 = load32(header + 12);
      skb->remote_ip4 = load32(header + 16);
    }
  } else if (skb->protocol == PROTOCOL_IPV6) {
    skb->family = FAMILY_IPV6;
    if (size >= 40) {
      memcpy(skb->local_ip6, header + 8, sizeof skb->local_ip6);
      memcpy(skb->remote_ip6, header + 24, sizeof skb->remote_ip6);
    }
  }
}

/* struct bpf_flow_keys starts with two offsets, and has the protocol at byte 10. */
static void start_flow_keys(graft_bpf_call *run, struct skb_context *skb) {
  skb->flow_keys = run->context + sizeof *skb;
  uint8_t *keys = run_memory(run, skb->flow_keys);
  store16(keys, ETHERNET_HEADER_BYTES);
  store16(keys + 2, ETHERNET_HEADER_BYTES);
  store16(keys + 10, skb->protocol);
}

static bool sees_link_layer(uint32_t type) {
  return type == GRAFT_BPF_PROGRAM_SCHED_CLS || type == GRAFT_BPF_PROGRAM_SCHED_ACT ||
         type == GRAFT_BPF_PROGRAM_SK_SKB || type == GRAFT_BPF_PROGRAM_FLOW_DISSECTOR;
}

bool start_skb_context(graft_bpf_call *run, struct bytes given, uint64_t flags,
                       graft_error **error) {
  uint32_t type = run->program->type;
  bool has_flow_keys = type == GRAFT_BPF_PROGRAM_FLOW_DISSECTOR;
  run->context_size = sizeof(struct skb_context) + (has_flow_keys ? FLOW_KEYS_BYTES : 0);
  if (!copy_context(run, given, "__sk_buff", error))
    return false;
  struct skb_context *skb = skb_of(run);
  const uint8_t *frame = run_memory(run, run->packet);
  uint64_t size = run->data_size, header_size = min_u64(size, ETHERNET_HEADER_BYTES);
  if (header_size == ETHERNET_HEADER_BYTES) {
    if (!skb->protocol)
      skb->protocol = ethernet_protocol(frame + TYPE_OFFSET, size - TYPE_OFFSET);
    if (!skb->pkt_type)
      skb->pkt_type = packet_type(frame);
    if (!skb->family)
      describe_socket(skb, frame + header_size, size - header_size);
  }
  bool shows_header = sees_link_layer(type) || (flags & GRAFT_BPF_RUN_LINK_LAYER);
  run->hidden_bytes = shows_header ? 0 : header_size;
  run->network_offset = header_size - run->hidden_bytes;
  run->packet += run->hidden_bytes;
  run->is_encapsulated = false;
  update_context(run);
  if (!skb->ifindex)
    skb->ifindex = LOOPBACK_INDEX;
  if (!skb->wire_len)
    skb->wire_len = skb->len;
  if (has_flow_keys)
    start_flow_keys(run, skb);
  return true;
}

struct field {
  char name[16];
  uint8_t offset, element_size, count;
};

/* clang-format off */
#define FIELD(type, name, count) \
  {#name, offsetof(struct type, name), sizeof(((struct type *)0)->name) / (count), count}
#define XDP(name) FIELD(xdp_context, name, 1)
#define SKB(name) FIELD(skb_context, name, 1)

static const struct field xdp_fields[] = {
    XDP(data), XDP(data_end), XDP(data_meta), XDP(ingress_ifindex), XDP(rx_queue_index),
    XDP(egress_ifindex),
};

static const struct field skb_fields[] = {
    SKB(len), SKB(pkt_type), SKB(mark), SKB(queue_mapping), SKB(protocol), SKB(vlan_present),
    SKB(vlan_tci), SKB(vlan_proto), SKB(priority), SKB(ingress_ifindex), SKB(ifindex),
    SKB(tc_index), FIELD(skb_context, cb, 5), SKB(hash), SKB(tc_classid), SKB(data), SKB(data_end),
    SKB(napi_id), SKB(family), SKB(remote_ip4), SKB(local_ip4), FIELD(skb_context, remote_ip6, 4),
    FIELD(skb_context, local_ip6, 4), SKB(remote_port), SKB(local_port), SKB(data_meta),
    SKB(flow_keys), SKB(tstamp), SKB(wire_len), SKB(gso_segs), SKB(sk), SKB(gso_size),
    SKB(tstamp_type), SKB(hwtstamp),
};
/* clang-format on */

bool graft_bpf_get_context_field(const graft_bpf_program *program, size_t index,
                                 graft_bpf_field *field) {
  bool is_xdp = program->input_kind == INPUT_XDP;
  if (program->input_kind == INPUT_BYTES ||
      index >= (is_xdp ? COUNT_OF(xdp_fields) : COUNT_OF(skb_fields)))
    return false;
  const struct field *found = is_xdp ? &xdp_fields[index] : &skb_fields[index];
  graft_bpf_field ours = {0, found->name, found->offset, found->element_size, found->count};
  options_write(field, &ours, sizeof ours);
  return true;
}
