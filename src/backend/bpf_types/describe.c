/* The calls of <graft/bpf_types.h> that describe a module's types. */
#include "backend/bpf/vm.h"
#include "base/name.h"
#include "base/options.h"

#include <graft/bpf_types.h>
#include <stdio.h>

static const struct btf *btf_of(const graft_bpf_type *type) {
  static const struct btf none;
  return type && type->btf ? type->btf : &none;
}

static uint32_t id_of(const graft_bpf_type *type, uint64_t id) {
  if (!type || id > UINT32_MAX)
    return 0;
  return id ? id : type->id;
}

static unsigned kind_of(struct btf_type type) {
  static const uint8_t kinds[BTF_KIND_COUNT] = {
      [BTF_INT] = GRAFT_BPF_TYPE_INTEGER, [BTF_POINTER] = GRAFT_BPF_TYPE_POINTER,
      [BTF_ARRAY] = GRAFT_BPF_TYPE_ARRAY, [BTF_STRUCT] = GRAFT_BPF_TYPE_STRUCT,
      [BTF_UNION] = GRAFT_BPF_TYPE_UNION, [BTF_ENUM] = GRAFT_BPF_TYPE_ENUM,
      [BTF_ENUM64] = GRAFT_BPF_TYPE_ENUM, [BTF_FLOAT] = GRAFT_BPF_TYPE_FLOAT,
  };
  if (type.kind == BTF_INT && (load32(type.data) & BTF_INT_BOOL))
    return GRAFT_BPF_TYPE_BOOLEAN;
  if (type.kind == BTF_INT && !strcmp(type.name, "char"))
    return GRAFT_BPF_TYPE_CHARACTER;
  return kinds[type.kind];
}

bool graft_bpf_type_get_info(const graft_bpf_type *type, uint64_t id, graft_bpf_type_info *info) {
  struct btf_type plain = btf_plain_type(btf_of(type), id_of(type, id));
  graft_bpf_type_info ours = {
      .kind = kind_of(plain),
      .name = plain.name,
      .value_size = btf_size(btf_of(type), id_of(type, id)),
      .is_signed = btf_is_signed(plain),
      .count = btf_is_composite(plain) || btf_is_enum(plain) ? plain.count : 0,
      .element_id = plain.kind == BTF_POINTER ? plain.value : 0,
  };
  if (plain.kind == BTF_ARRAY) {
    ours.count = btf_element_count(plain);
    ours.element_id = btf_element_type(plain);
  }
  if (ours.kind)
    options_write(info, &ours, sizeof ours);
  return ours.kind;
}

bool graft_bpf_type_get_member(const graft_bpf_type *type, uint64_t id, size_t index,
                               graft_bpf_member *member) {
  struct btf_type plain = btf_plain_type(btf_of(type), id_of(type, id));
  if ((!btf_is_composite(plain) && !btf_is_enum(plain)) || index >= plain.count)
    return false;
  struct btf_member found = btf_member(type->btf, plain, index);
  graft_bpf_member ours = {.name = found.name, .id = found.type, .bit_size = found.bit_size};
  if (btf_is_enum(plain)) {
    ours.value = found.value;
  } else {
    ours.bit_offset = found.value;
    ours.id = found.type ? found.type : UINT32_MAX; /* zero would mean the struct itself */
  }
  options_write(member, &ours, sizeof ours);
  return true;
}

size_t graft_bpf_type_spell(const graft_bpf_type *type, uint64_t id, char *text, size_t room) {
  struct btf_text spelling;
  btf_spell(btf_of(type), id_of(type, id), BTF_BY_NAME, &spelling);
  return snprintf(text, room, "%s", spelling.text);
}

uint64_t graft_bpf_type_find(const graft_bpf_type *type, const char *name) {
  const struct btf *btf = btf_of(type);
  for (uint32_t id = 1; name && id <= btf->offsets.count; id++) {
    struct btf_type candidate = btf_type(btf, id);
    struct btf_text spelling;
    if (!*candidate.name || (!kind_of(candidate) && candidate.kind != BTF_TYPEDEF) ||
        !strstr(name, candidate.name))
      continue;
    btf_spell(btf, id, BTF_BY_NAME, &spelling);
    if (!strcmp(spelling.text, name))
      return id;
  }
  return 0;
}
