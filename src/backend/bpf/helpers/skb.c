/* Resizing the packet of a struct __sk_buff, and changing what is known about it.
 *
 * The packet is all in one piece, has no checksum from a device, and is not segmented. Its start
 * stays where it is, and the bytes after a change move. */
#include "backend/bpf/context.h"
#include "backend/bpf/helpers/helpers.h"
#include "base/name.h"

enum {
  IPV4_HEADER_BYTES = 20,
  IPV6_HEADER_BYTES = 40,
  TYPE_OFFSET = 12, /* in an Ethernet header */
  VLAN_TAG_BYTES = 4,
  LAST_PLAIN_PACKET_TYPE = 3,
  LARGEST_ROOM_CHANGE = 0xfff,
  LAST_CHECKSUM_LEVEL_ACTION = 3,
};

enum room_mode {
  AFTER_NETWORK_HEADER,
  AFTER_LINK_HEADER,
};

enum room_flag {
  FIXED_SEGMENT_SIZE = 1 << 0,
  ENCAPSULATE_IPV4 = 1 << 1,
  ENCAPSULATE_IPV6 = 1 << 2,
  ENCAPSULATE_GRE = 1 << 3,
  ENCAPSULATE_UDP = 1 << 4,
  KEEP_CHECKSUM_LEVEL = 1 << 5,
  ENCAPSULATE_ETHERNET = 1 << 6,
  DECAPSULATE_IPV4 = 1 << 7,
  DECAPSULATE_IPV6 = 1 << 8,
  INNER_LINK_SIZE_SHIFT = 56,

  ENCAPSULATE_IP = ENCAPSULATE_IPV4 | ENCAPSULATE_IPV6,
  DECAPSULATE_IP = DECAPSULATE_IPV4 | DECAPSULATE_IPV6,
  ROOM_FLAGS = (1 << 9) - 1,
};

static uint64_t length_of(const graft_bpf_call *run) {
  return run_end(run) - run->packet;
}

/* Inserts zeros at an offset, or with a negative change removes bytes from there on. */
static int resize_at(graft_bpf_call *run, uint64_t offset, int64_t change) {
  uint64_t length = length_of(run), removed = change < 0 ? -change : 0, added = change + removed;
  if (!range_fits(offset, removed, length) || (added && length + added > SKB_LONGEST))
    return -ENOMEM;
  uint8_t *at = run_memory(run, run->packet + offset);
  memmove(at + added, at + removed, length - offset - removed);
  memset(at, 0, added);
  run_set_end(run, run_end(run) + change);
  update_context(run);
  return 0;
}

static HELPER(change_tail) {
  uint32_t length = arguments[1];
  if (!is_skb_argument(run, arguments[0]) || arguments[2] || length > SKB_LONGEST ||
      length < run->network_offset)
    return -EINVAL;
  return resize_at(run, min_u64(length, length_of(run)), (int64_t)(length - length_of(run)));
}

static HELPER(change_head) {
  uint32_t added = arguments[1];
  if (!is_skb_argument(run, arguments[0]) || arguments[2] || resize_at(run, 0, added))
    return -EINVAL;
  run->network_offset += added;
  return 0;
}

static HELPER(pull_data) {
  return is_skb_argument(run, arguments[0]) && (uint32_t)arguments[1] <= length_of(run) ? 0
                                                                                        : -ENOMEM;
}

/* Zero if the packet is neither IPv4 nor IPv6. */
static uint32_t network_header_bytes(uint32_t protocol) {
  if (protocol == PROTOCOL_IPV4)
    return IPV4_HEADER_BYTES;
  return protocol == PROTOCOL_IPV6 ? IPV6_HEADER_BYTES : 0;
}

static HELPER(change_protocol) {
  if (!is_skb_argument(run, arguments[0]) || arguments[2])
    return -EINVAL;
  struct skb_context *skb = skb_of(run);
  uint16_t protocol = arguments[1];
  int64_t from = network_header_bytes(skb->protocol), to = network_header_bytes(protocol);
  if (!from || !to || from == to)
    return -ENOTSUPP;
  int error = resize_at(run, run->network_offset, to - from);
  if (!error) {
    skb->protocol = protocol;
    skb->hash = 0;
  }
  return error;
}

static bool has_both(uint64_t flags, uint64_t pair) {
  return (flags & pair) == pair;
}

static int grow_room(graft_bpf_call *run, uint64_t offset, uint32_t size, uint64_t flags) {
  uint64_t inner_link_size = flags >> INNER_LINK_SIZE_SHIFT;
  if (flags & ENCAPSULATE_IP) {
    if (has_both(flags, ENCAPSULATE_IP) || has_both(flags, ENCAPSULATE_GRE | ENCAPSULATE_UDP))
      return -EINVAL;
    if ((flags & ENCAPSULATE_ETHERNET) && inner_link_size < ETHERNET_HEADER_BYTES)
      return -EINVAL;
    if (run->is_encapsulated)
      return -EALREADY;
    if (inner_link_size > size)
      return -EINVAL;
  }
  int error = resize_at(run, offset, size);
  if (!error && (flags & ENCAPSULATE_IP)) {
    run->is_encapsulated = true;
    skb_of(run)->protocol = flags & ENCAPSULATE_IPV4 ? PROTOCOL_IPV4 : PROTOCOL_IPV6;
  }
  return error;
}

static int shrink_room(graft_bpf_call *run, uint64_t offset, uint32_t size, uint64_t flags) {
  uint32_t protocol = skb_of(run)->protocol;
  if (has_both(flags, DECAPSULATE_IP))
    return -EINVAL;
  if (flags & DECAPSULATE_IP)
    protocol = flags & DECAPSULATE_IPV4 ? PROTOCOL_IPV4 : PROTOCOL_IPV6;
  if ((uint64_t)run->network_offset + network_header_bytes(protocol) + size > length_of(run))
    return -ENOTSUPP;
  if (flags & ~(uint64_t)(FIXED_SEGMENT_SIZE | KEEP_CHECKSUM_LEVEL | DECAPSULATE_IP))
    return -EINVAL;
  int error = resize_at(run, offset, -(int64_t)size);
  if (!error)
    skb_of(run)->protocol = protocol;
  return error;
}

static HELPER(adjust_room) {
  int64_t change = (int32_t)arguments[1];
  uint64_t size = change < 0 ? -change : change, flags = arguments[3];
  uint32_t mode = arguments[2];
  if (!is_skb_argument(run, arguments[0]) || (flags << 8 >> 8) > ROOM_FLAGS)
    return -EINVAL;
  if (size > LARGEST_ROOM_CHANGE)
    return -EFAULT;
  /* A stream's data has no headers. */
  if (run->program->type == GRAFT_BPF_PROGRAM_SK_SKB)
    return mode || flags ? -EINVAL : resize_at(run, 0, change);
  uint32_t header_bytes = network_header_bytes(skb_of(run)->protocol);
  if (!header_bytes || mode > AFTER_LINK_HEADER)
    return -ENOTSUPP;
  uint64_t offset = run->network_offset + (mode == AFTER_NETWORK_HEADER ? header_bytes : 0);
  if (change < 0)
    return shrink_room(run, offset, size, flags);
  if (flags & DECAPSULATE_IP)
    return -EINVAL;
  return length_of(run) + size > SKB_LONGEST ? -ENOTSUPP : grow_room(run, offset, size, flags);
}

static bool is_vlan(uint32_t protocol) {
  return protocol == PROTOCOL_VLAN || protocol == PROTOCOL_OUTER_VLAN;
}

static void set_outer_tag(struct skb_context *skb, uint16_t protocol, uint16_t tag) {
  skb->vlan_present = protocol != 0;
  skb->vlan_proto = protocol;
  skb->vlan_tci = tag;
}

/* The outermost tag is in the context. Pushing another moves it into the packet. */
static HELPER(push_vlan) {
  if (!is_skb_argument(run, arguments[0]))
    return 0;
  struct skb_context *skb = skb_of(run);
  if (skb->vlan_present) {
    int error = resize_at(run, TYPE_OFFSET, VLAN_TAG_BYTES);
    if (error)
      return error;
    store16(run_memory(run, run->packet + TYPE_OFFSET), skb->vlan_proto);
    store16(run_memory(run, run->packet + TYPE_OFFSET + 2), __builtin_bswap16(skb->vlan_tci));
    skb->protocol = skb->vlan_proto;
  }
  uint16_t protocol = arguments[1];
  set_outer_tag(skb, is_vlan(protocol) ? protocol : PROTOCOL_VLAN, arguments[2]);
  return 0;
}

static int lift_tag_from_packet(graft_bpf_call *run, struct skb_context *skb) {
  if (length_of(run) < ETHERNET_HEADER_BYTES + VLAN_TAG_BYTES)
    return -ENOMEM;
  const uint8_t *type = run_memory(run, run->packet + TYPE_OFFSET);
  set_outer_tag(skb, skb->protocol, __builtin_bswap16(load16(type + 2)));
  resize_at(run, TYPE_OFFSET, -VLAN_TAG_BYTES);
  skb->protocol = ethernet_protocol(type, length_of(run) - TYPE_OFFSET);
  return 0;
}

static HELPER(pop_vlan) {
  if (!is_skb_argument(run, arguments[0]))
    return 0;
  struct skb_context *skb = skb_of(run);
  int error = !skb->vlan_present && is_vlan(skb->protocol) ? lift_tag_from_packet(run, skb) : 0;
  if (error)
    return error;
  set_outer_tag(skb, 0, 0);
  return is_vlan(skb->protocol) ? lift_tag_from_packet(run, skb) : 0;
}

static HELPER(change_type) {
  uint32_t type = arguments[1];
  if (!is_skb_argument(run, arguments[0]) || type > LAST_PLAIN_PACKET_TYPE ||
      skb_of(run)->pkt_type > LAST_PLAIN_PACKET_TYPE)
    return -EINVAL;
  skb_of(run)->pkt_type = type;
  return 0;
}

static HELPER(set_hash) {
  if (is_skb_argument(run, arguments[0]))
    skb_of(run)->hash = run->helper->number == NUMBER_set_hash ? arguments[1] : 0;
  return 0;
}

/* Of the addresses, and of the ports of TCP or UDP. It is never zero. */
static uint32_t flow_hash(const graft_bpf_call *run) {
  uint8_t header[IPV6_HEADER_BYTES + 24] = {0};
  uint64_t start = min_u64(run->packet + run->network_offset, run_end(run));
  memcpy(header, run_memory(run, start), min_u64(run_end(run) - start, sizeof header));
  bool is_v6 = skb_of(run)->protocol == PROTOCOL_IPV6;
  unsigned transport = header[is_v6 ? 6 : 9];
  size_t ports_offset = is_v6 ? IPV6_HEADER_BYTES : (header[0] & 15) * 4;
  uint64_t hash = transport == 6 || transport == 17 ? load32(header + ports_offset) : 0;
  for (size_t at = is_v6 ? 8 : 12; at < (is_v6 ? IPV6_HEADER_BYTES : IPV4_HEADER_BYTES); at += 8)
    hash = name_mix(hash, load64(header + at));
  return (uint32_t)hash ? (uint32_t)hash : 1;
}

static HELPER(get_hash) {
  if (!is_skb_argument(run, arguments[0]))
    return 0;
  if (!skb_of(run)->hash)
    skb_of(run)->hash = flow_hash(run);
  return skb_of(run)->hash;
}

static HELPER(update_device_checksum) {
  return is_skb_argument(run, arguments[0]) ? -ENOTSUPP : 0;
}

/* Action zero asks for the level, of which there is none. */
static HELPER(change_checksum_level) {
  if (!is_skb_argument(run, arguments[0]) || arguments[1] > LAST_CHECKSUM_LEVEL_ACTION)
    return -EINVAL;
  return arguments[1] ? 0 : -EACCES;
}

/* The packet has neither a route nor a class. */
static HELPER(get_nothing) {
  is_skb_argument(run, arguments[0]);
  return 0;
}

const struct builtin skb_helpers[] = {
    {NUMBER_skb_change_tail, change_tail},
    {NUMBER_skb_change_head, change_head},
    {NUMBER_skb_pull_data, pull_data},
    {NUMBER_skb_change_proto, change_protocol},
    {NUMBER_skb_adjust_room, adjust_room},
    {NUMBER_skb_vlan_push, push_vlan},
    {NUMBER_skb_vlan_pop, pop_vlan},
    {NUMBER_skb_change_type, change_type},
    {NUMBER_set_hash, set_hash},
    {NUMBER_set_hash_invalid, set_hash},
    {NUMBER_get_hash_recalc, get_hash},
    {NUMBER_csum_update, update_device_checksum},
    {NUMBER_csum_level, change_checksum_level},
    {NUMBER_get_route_realm, get_nothing},
    {NUMBER_get_cgroup_classid, get_nothing},
    {0},
};
