/* Applying CO-RE relocations to the graph's code. */
#include "format/btf/core.h"

#include "arch/bpf/elf.h"
#include "arch/bpf/types.h"
#include "graph/describe.h"

/* libbpf's number. No such helper exists, so the program fails only if it gets there. */
static const struct instruction poison = {OP_CALL, .imm = 0xbad2310};

static const char *patch_access(struct instruction *in, const struct core_result *result) {
  static const uint8_t size_bits[] = {[1] = SIZE_8, [2] = SIZE_16, [4] = SIZE_32, [8] = SIZE_64};
  if (result->value > INT16_MAX)
    return "the field's offset does not fit in a load or a store";
  in->offset = (int16_t)result->value;
  if (!result->new_size)
    return NULL;
  if (result->can_resize && result->new_size <= 8 && is_power_of_two(result->new_size))
    in->opcode = (in->opcode & ~SIZE_64) | size_bits[result->new_size];
  else
    *in = poison;
  return NULL;
}

/* `room` is how many instructions are left in the function. */
static const char *patch(struct instruction *in, uint64_t room, const struct core_result *result) {
  bool is_wide = in->opcode == OP_LDDW && room > 1;
  bool has_immediate = (class_of(in) == CLASS_ALU32 || class_of(in) == CLASS_ALU64) &&
                       !(in->opcode & SOURCE_REGISTER);
  bool is_access = class_of(in) >= CLASS_LDX && class_of(in) <= CLASS_STX;
  if (!is_wide && !has_immediate && !is_access)
    return "its instruction has no field for the result";
  if (result->is_missing) {
    in[0] = in[is_wide] = poison;
    return NULL;
  }
  if (is_access)
    return patch_access(in, result);
  in[is_wide].imm = (int32_t)(result->value >> 32);
  in[0].imm = (int32_t)result->value;
  return NULL;
}

static bool relocate_object(struct bpf_types *types, graft_object object, const char *target_name,
                            struct core_target *target) {
  graft_graph *graph = types->graph;
  const struct btf *btf = &types->objects[object].btf;
  struct btf_ext_reader reader;
  uint32_t record[4];
  btf_ext_start(&reader, types->objects[object].ext, BTF_EXT_CORE);
  while (btf_ext_next(&reader, record)) {
    uint32_t offset = record[0];
    graft_block block =
        bpf_find_block(types, object, btf_string(btf, reader.section_name), &offset);
    if (block == GRAFT_NONE || offset % INSTRUCTION_BYTES ||
        block_protection(graph, &graph->blocks.items[block]) != GRAFT_CODE)
      return bpf_fail_damaged(graph, object, ".BTF.ext");
    uint64_t room = (graph->blocks.items[block].size - offset) / INSTRUCTION_BYTES;
    uint8_t *code = graph_edit_content(graph, block);
    if (!code || !room)
      return bpf_fail_damaged(graph, object, ".BTF.ext");
    struct core_relocation relocation = {btf, record[1], btf_string(btf, record[2]), record[3]};
    struct core_result result;
    const char *fault = core_resolve(target, &relocation, &result);
    if (!fault)
      fault = patch((struct instruction *)(code + offset), room, &result);
    if (fault) {
      struct btf_text type;
      btf_spell(btf, relocation.type, BTF_BY_NAME, &type);
      return graph_fail_at(graph, GRAFT_ERROR_UNSUPPORTED, block, offset,
                           "the CO-RE relocation for %s (%s) fails against %s: %s", type.text,
                           relocation.access, target_name, fault);
    }
  }
  return !reader.cursor.overrun || bpf_fail_damaged(graph, object, ".BTF.ext");
}

static bool open_target(graft_graph *graph, const char *name, struct bytes bytes,
                        struct core_target *target) {
  if (bytes_start_with(bytes, ELFMAG, SELFMAG))
    bytes = elf_bpf_section(bytes, ".BTF");
  const char *fault = NULL;
  if (!btf_open(&target->btf, bytes) || !btf_index(&target->btf, graph->arena))
    fault = "holds no little-endian BTF, or damaged BTF";
  else if (target->btf.strings.data[0])
    fault = "holds a kernel module's BTF, which means nothing without the kernel's";
  if (!fault || graph->error)
    return !fault && core_index_target(target, graph->arena);
  error_set(&graph->error, GRAFT_ERROR_MALFORMED, "%s: %s", name, fault);
  return error_hint(&graph->error,
                    "name a copy of /sys/kernel/btf/vmlinux, or an ELF file with a .BTF section");
}

bool bpf_relocate_core(graft_graph *graph, const char *target_name, struct bytes target_bytes,
                       struct btf *target_btf) {
  struct core_target target = {0};
  struct bpf_types types;
  if (!open_target(graph, target_name, target_bytes, &target) || !bpf_read_types(&types, graph) ||
      !bpf_index_origins(&types))
    return false;
  for (graft_object i = 0; i < types.object_count; i++)
    if (!relocate_object(&types, i, target_name, &target))
      return false;
  *target_btf = target.btf;
  return true;
}
