/* Resizing an XDP packet; loading and storing the bytes of any packet; checksums. */
#include "backend/bpf/context.h"
#include "backend/bpf/helpers/helpers.h"

#include <inttypes.h>

enum {
  INVALIDATE_HASH = 2,
  STORE_FLAGS = 3,
  FROM_NETWORK_HEADER = 1,

  /* The flags of the helpers that replace a checksum. */
  FIELD_SIZE_MASK = 0xf,
  ZERO_IS_MANGLED = 1 << 5,
  EVEN_IF_ZERO = 1 << 6,
  TRANSPORT_FLAGS = 0xff,
};

bool is_xdp_argument(graft_bpf_call *run, uint64_t address) {
  return (run->input_kind == INPUT_XDP && address == run->context) ||
         run_trap(run, "0x%" PRIx64 " is not the context of an XDP program", address);
}

bool is_skb_argument(graft_bpf_call *run, uint64_t address) {
  return (run->input_kind == INPUT_SKB && address == run->context) ||
         run_trap(run, "0x%" PRIx64 " is not the struct __sk_buff of a run with a packet", address);
}

/* The headroom is cleared only as far as a program asks for it. */
static bool show_headroom(graft_bpf_call *run, uint64_t start) {
  if (start < first_packet_address(run) - XDP_USABLE_HEADROOM)
    return false;
  if (start < run->lowest_shown) {
    memset(run_memory(run, start), 0, run->lowest_shown - start);
    run->lowest_shown = start;
    run->state.needs_cleanup = true;
  }
  return true;
}

static HELPER(adjust_head) {
  uint64_t packet = run->packet + (int32_t)arguments[1];
  uint64_t metadata_size = run->packet - run->metadata;
  if (!is_xdp_argument(run, arguments[0]) ||
      !range_fits(packet, ETHERNET_HEADER_BYTES, run_end(run)) || packet < metadata_size ||
      !show_headroom(run, packet - metadata_size))
    return -EINVAL;
  if (metadata_size)
    memmove(run_memory(run, packet - metadata_size), run_memory(run, run->metadata), metadata_size);
  run->packet = packet;
  run->metadata = packet - metadata_size;
  update_context(run);
  return 0;
}

static HELPER(adjust_metadata) {
  uint64_t metadata = run->metadata + (int32_t)arguments[1];
  if (!is_xdp_argument(run, arguments[0]) || metadata > run->packet ||
      !show_headroom(run, metadata))
    return -EINVAL;
  uint64_t size = run->packet - metadata;
  if (size % 4 || size > UINT8_MAX)
    return -EACCES;
  run->metadata = metadata;
  update_context(run);
  return 0;
}

static HELPER(adjust_tail) {
  uint64_t end = run_end(run) + (int32_t)arguments[1];
  uint64_t longest =
      run->data_size <= XDP_LONGEST_FRAME ? XDP_LONGEST_FRAME : run->data_size + XDP_JUMBO_TAILROOM;
  if (!is_xdp_argument(run, arguments[0]) || end < run->packet + ETHERNET_HEADER_BYTES ||
      end > first_packet_address(run) + longest)
    return -EINVAL;
  if (end > run_end(run))
    memset(run_memory(run, run_end(run)), 0, end - run_end(run));
  run_set_end(run, end);
  update_context(run);
  return 0;
}

static HELPER(get_packet_size) {
  return is_xdp_argument(run, arguments[0]) ? run_end(run) - run->packet : 0;
}

/* NULL unless the range, which counts from `start`, ends within the packet. */
static uint8_t *packet_bytes(const graft_bpf_call *run, uint64_t start, uint32_t offset,
                             uint32_t size) {
  return range_fits(start + offset, size, run_end(run)) ? run_memory(run, start + offset) : NULL;
}

static HELPER(copy_xdp_bytes) {
  bool is_store = run->helper->number == NUMBER_xdp_store_bytes;
  uint32_t offset = arguments[1], size = arguments[3];
  uint8_t *buffer =
      is_xdp_argument(run, arguments[0]) ? run_access(run, arguments[2], size, !is_store) : NULL;
  if (!buffer || offset > UINT16_MAX || size > UINT16_MAX)
    return -EFAULT;
  uint8_t *bytes = packet_bytes(run, run->packet, offset, size);
  if (!bytes)
    return -EINVAL;
  memmove(is_store ? bytes : buffer, is_store ? buffer : bytes, size);
  return 0;
}

/* A `start` of zero always fails. */
static uint64_t load_skb_bytes(graft_bpf_call *run, const uint64_t arguments[5], uint64_t start) {
  uint32_t size = arguments[3];
  void *to =
      is_skb_argument(run, arguments[0]) ? graft_bpf_writable(run, arguments[2], size) : NULL;
  const uint8_t *from = to && start ? packet_bytes(run, start, arguments[1], size) : NULL;
  if (from)
    memmove(to, from, size);
  else if (to)
    memset(to, 0, size);
  return from ? 0 : -EFAULT;
}

static HELPER(load_bytes) {
  return load_skb_bytes(run, arguments, run->packet);
}

static HELPER(load_bytes_relative) {
  uint32_t header = arguments[4];
  uint64_t start = header ? run->packet + run->network_offset : run->packet - run->hidden_bytes;
  return load_skb_bytes(run, arguments, header <= FROM_NETWORK_HEADER ? start : 0);
}

static HELPER(store_bytes) {
  uint32_t size = arguments[3];
  const void *from =
      is_skb_argument(run, arguments[0]) ? graft_bpf_readable(run, arguments[2], size) : NULL;
  if (!from || (arguments[4] & ~(uint64_t)STORE_FLAGS))
    return -EINVAL;
  uint8_t *to = packet_bytes(run, run->packet, arguments[1], size);
  if (!to)
    return -EFAULT;
  memmove(to, from, size);
  if (arguments[4] & INVALIDATE_HASH)
    skb_of(run)->hash = 0;
  return 0;
}

/* A one's complement sum in 16 bits. It is zero only if all that was added is. */
static uint16_t fold(uint64_t sum) {
  while (sum >> 16)
    sum = (sum & UINT16_MAX) + (sum >> 16);
  return sum;
}

/* The same in 32 bits, of a seed and some bytes. */
static uint32_t sum_bytes(uint64_t sum, const uint8_t *bytes, uint32_t size) {
  for (uint32_t i = 0; i < size; i++)
    sum += (uint64_t)bytes[i] << i % 4 * 8;
  while (sum >> 32)
    sum = (sum & UINT32_MAX) + (sum >> 32);
  return sum;
}

static HELPER(checksum_difference) {
  uint32_t from_size = arguments[1], to_size = arguments[3], seed = arguments[4];
  const uint8_t *from = graft_bpf_readable(run, arguments[0], from_size);
  const uint8_t *to = graft_bpf_readable(run, arguments[2], to_size);
  if (!from || !to)
    return 0;
  if (from_size && !to_size)
    return fold(~sum_bytes(~seed, from, from_size));
  uint64_t removed = from_size ? ~sum_bytes(0, from, from_size) : 0;
  return fold(sum_bytes(seed, to, to_size) + removed);
}

/* RFC 1624's incremental update. A field size of zero means that `to` is a difference. */
static HELPER(replace_checksum) {
  bool is_transport = run->helper->number == NUMBER_l4_csum_replace;
  uint32_t offset = arguments[1], from = arguments[2], to = arguments[3];
  uint64_t flags = arguments[4], size = flags & FIELD_SIZE_MASK;
  if (!is_skb_argument(run, arguments[0]) ||
      flags > (is_transport ? TRANSPORT_FLAGS : FIELD_SIZE_MASK))
    return -EINVAL;
  uint8_t *field = packet_bytes(run, run->packet, offset, 2);
  if (!field || offset > UINT16_MAX || offset % 2)
    return -EFAULT;
  /* In UDP, zero means that there is no checksum. */
  if ((flags & (ZERO_IS_MANGLED | EVEN_IF_ZERO)) == ZERO_IS_MANGLED && !load16(field))
    return 0;
  if (size == 0 ? arguments[2] != 0 : size != 2 && size != 4)
    return -EINVAL;
  uint64_t sum = (uint16_t)~load16(field);
  if (size == 2 && !is_transport)
    sum += (uint16_t)~from + (uint16_t)to;
  else if (size == 2)
    sum += 0xffff0000 + (uint64_t)(uint16_t)~from + (uint16_t)to;
  else
    sum += 0xffff0000 + (uint64_t)(size ? ~from : 0) + to;
  uint16_t checksum = ~fold(sum);
  store16(field, checksum || !(flags & ZERO_IS_MANGLED) ? checksum : UINT16_MAX);
  return 0;
}

const struct builtin packet_helpers[] = {
    {NUMBER_xdp_adjust_head, adjust_head},
    {NUMBER_xdp_adjust_meta, adjust_metadata},
    {NUMBER_xdp_adjust_tail, adjust_tail},
    {NUMBER_xdp_get_buff_len, get_packet_size},
    {NUMBER_xdp_load_bytes, copy_xdp_bytes},
    {NUMBER_xdp_store_bytes, copy_xdp_bytes},
    {NUMBER_skb_load_bytes, load_bytes},
    {NUMBER_skb_load_bytes_relative, load_bytes_relative},
    {NUMBER_skb_store_bytes, store_bytes},
    {NUMBER_csum_diff, checksum_difference},
    {NUMBER_l3_csum_replace, replace_checksum},
    {NUMBER_l4_csum_replace, replace_checksum},
    {0},
};
