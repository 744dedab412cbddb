#include "runtime/loaded.h"

#include "os/lock.h"

#include <sys/auxv.h>

/* ---- Objects ---- */

const Elf64_Dyn *loaded_entry(const struct loaded *object, int64_t tag) {
  for (const Elf64_Dyn *entry = object->dynamic; entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == tag)
      return entry;
  return NULL;
}

const Elf64_Phdr *loaded_segment_at(const struct loaded *object, uint64_t address) {
  for (uint32_t i = 0; i < object->segment_count; i++) {
    const Elf64_Phdr *segment = &object->segments[i];
    if (segment->p_type == PT_LOAD && address - object->bias - segment->p_vaddr < segment->p_memsz)
      return segment;
  }
  return NULL;
}

struct mapping loaded_mapping_at(const struct loaded *object, uint64_t address) {
  for (uint32_t i = 0; i < object->segment_count; i++) {
    const Elf64_Phdr *relro = &object->segments[i];
    uint64_t start = align_down(object->bias + relro->p_vaddr, page_size());
    uint64_t end = align_down(object->bias + relro->p_vaddr + relro->p_memsz, page_size());
    if (relro->p_type == PT_GNU_RELRO && address >= start && address < end)
      return (struct mapping){start, end, PAGES_READ};
  }
  const Elf64_Phdr *segment = loaded_segment_at(object, address);
  return (struct mapping){align_down(object->bias + segment->p_vaddr, page_size()),
                          align_up(object->bias + segment->p_vaddr + segment->p_memsz, page_size()),
                          PAGES_READ | (segment->p_flags & PF_W ? PAGES_WRITE : 0) |
                              (segment->p_flags & PF_X ? PAGES_EXECUTE : 0)};
}

void loaded_add_tls_room(const struct loaded *object, uint64_t *size, uint64_t *alignment) {
  for (uint32_t i = 0; i < object->segment_count; i++) {
    const Elf64_Phdr *segment = &object->segments[i];
    if (segment->p_type == PT_TLS) {
      *size += segment->p_memsz + segment->p_align;
      *alignment = max_u64(*alignment, segment->p_align);
    }
  }
}

uint64_t loaded_value(const struct loaded *object, int64_t tag) {
  const Elf64_Dyn *entry = loaded_entry(object, tag);
  return entry ? entry->d_un.d_val : 0;
}

/* glibc adds the bias to these entries in place, unless the dynamic section is read-only. */
static const void *table_of(const struct loaded *object, int64_t tag) {
  uint64_t address = loaded_value(object, tag);
  if (!address)
    return NULL;
  return pointer_at(loaded_segment_at(object, address) ? address : address + object->bias);
}

static struct relocations relocations_of(const struct loaded *object, int64_t tag, int64_t size_tag,
                                         size_t skipped) {
  const Elf64_Rela *items = table_of(object, tag);
  size_t count = loaded_value(object, size_tag) / sizeof *items;
  if (!items || skipped > count)
    return (struct relocations){0};
  return (struct relocations){items + skipped, count - skipped};
}

struct walk {
  bool (*visit)(const struct loaded *object, void *context);
  void *context;
};

static int visit_object(struct dl_phdr_info *info, size_t size, void *context) {
  (void)size;
  struct loaded object = {.path = info->dlpi_name,
                          .bias = info->dlpi_addr,
                          .segments = info->dlpi_phdr,
                          .segment_count = info->dlpi_phnum,
                          .tls_module_id = info->dlpi_tls_modid};
  for (uint32_t i = 0; i < object.segment_count; i++)
    if (object.segments[i].p_type == PT_DYNAMIC)
      object.dynamic = pointer_at(object.bias + object.segments[i].p_vaddr);
  if (!object.dynamic)
    return 0;
  object.symbols = table_of(&object, DT_SYMTAB);
  object.strings = table_of(&object, DT_STRTAB);
  /* No lookup searches the kernel's vDSO, and it must not be patched. So it counts as defining
   * nothing, which is what an object without a hash table does. */
  if (!loaded_segment_at(&object, getauxval(AT_SYSINFO_EHDR))) {
    object.gnu_hash = table_of(&object, DT_GNU_HASH);
    object.sysv_hash = table_of(&object, DT_HASH);
  }
  object.versions = table_of(&object, DT_VERSYM);
  object.relocations[0] =
      relocations_of(&object, DT_RELA, DT_RELASZ, loaded_value(&object, DT_RELACOUNT));
  object.relocations[1] = relocations_of(&object, DT_JMPREL, DT_PLTRELSZ, 0);
  const struct walk *walk = context;
  return object.symbols && object.strings && !walk->visit(&object, walk->context);
}

void loaded_for_each(bool (*visit)(const struct loaded *object, void *context), void *context) {
  fork_block();
  dl_iterate_phdr(visit_object, &(struct walk){visit, context});
  fork_unblock();
}

struct map_search {
  const struct link_map *first, *found;
  uint64_t address;
};

/* The list of records does not change while dl_iterate_phdr runs. */
static int find_map(struct dl_phdr_info *info, size_t size, void *context) {
  (void)size;
  struct map_search *search = context;
  struct loaded object = {
      .bias = info->dlpi_addr, .segments = info->dlpi_phdr, .segment_count = info->dlpi_phnum};
  if (!loaded_segment_at(&object, search->address))
    return 0;
  search->found = search->first;
  while (search->found && !loaded_segment_at(&object, (uintptr_t)search->found->l_ld))
    search->found = search->found->l_next;
  return 1;
}

const struct link_map *loaded_map_at(const struct link_map *first, const void *address) {
  struct map_search search = {.first = first, .address = (uintptr_t)address};
  fork_block();
  dl_iterate_phdr(find_map, &search);
  fork_unblock();
  return search.found;
}

/* ---- Symbols ---- */

/* Symbols from `first` on are sorted by bucket. Each has a word of `chain`: its hash, with the low
 * bit set if it is the last of its bucket. */
struct gnu_table {
  uint32_t bucket_count, first;
  const uint32_t *buckets, *chain;
};

static struct gnu_table gnu_table(const uint32_t *header) {
  const uint32_t *buckets = header + 4 + 2 * (size_t)header[2];
  return (struct gnu_table){header[0], header[1], buckets, buckets + header[0]};
}

/* Four steps at a time do not wait for each other's results, which matters for C++'s names. */
uint32_t gnu_hash(const char *name) {
  const uint8_t *byte = (const uint8_t *)name;
  const uint8_t *end = byte + strlen(name);
  uint32_t hash = 5381;
  for (; end - byte >= 4; byte += 4)
    hash = hash * (33 * 33 * 33 * 33) + (((byte[0] * 33 + byte[1]) * 33 + byte[2]) * 33 + byte[3]);
  for (; byte < end; byte++)
    hash = hash * 33 + *byte;
  return hash;
}

static uint32_t sysv_hash(const char *name) {
  uint32_t hash = 0;
  for (; *name; name++) {
    hash = (hash << 4) + (uint8_t)*name;
    hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
  }
  return hash;
}

static uint32_t count_symbols_in_use(const struct loaded *object) {
  uint32_t last = 0;
  for (size_t table = 0; table < COUNT_OF(object->relocations); table++)
    for (size_t i = 0; i < object->relocations[table].count; i++)
      last = max_u64(last, ELF64_R_SYM(object->relocations[table].items[i].r_info));
  return last + 1;
}

uint32_t loaded_symbol_count(const struct loaded *object) {
  if (object->sysv_hash)
    return object->sysv_hash[1];
  if (!object->gnu_hash)
    return 0;
  struct gnu_table table = gnu_table(object->gnu_hash);
  uint32_t last = 0;
  for (uint32_t i = 0; i < table.bucket_count; i++)
    last = max_u64(last, table.buckets[i]);
  if (!last) /* with no exports, `first` is not the count of the other symbols */
    return count_symbols_in_use(object);
  while (!(table.chain[last - table.first] & 1))
    last++;
  return last + 1;
}

/* Asks a GNU hash table's Bloom filter. It ignores the hash's lowest bit, which chains lack. */
static bool passes_filter(const uint32_t *header, uint32_t hash) {
  hash &= ~1U;
  uint64_t word = load64(header + 4 + 2 * (size_t)(hash / 64 & (header[2] - 1)));
  return (word >> hash % 64 & 3) && (word >> (hash >> header[3] % 32) % 64 & 1);
}

bool loaded_may_define(const struct link_map *map, const char *name) {
  uint64_t address = loaded_value(&(struct loaded){.dynamic = map->l_ld}, DT_GNU_HASH);
  const uint32_t *header =
      pointer_at(address && address < map->l_addr ? address + map->l_addr : address);
  return !header || !header[2] || !header[3] || passes_filter(header, gnu_hash(name));
}

/* The object's chain holds the name's hash, so the name itself need not be read. */
bool loaded_may_both_define(const struct loaded *object, uint32_t index,
                            const struct loaded *other) {
  if (object->gnu_hash && other->gnu_hash && other->gnu_hash[2] && other->gnu_hash[3]) {
    struct gnu_table table = gnu_table(object->gnu_hash);
    if (index < table.first || object->symbols[index].st_shndx == SHN_UNDEF)
      return false;
    return passes_filter(other->gnu_hash, table.chain[index - table.first]);
  }
  return object->symbols[index].st_shndx != SHN_UNDEF;
}

bool loaded_is_default(const struct loaded *object, const Elf64_Sym *symbol) {
  enum {
    VERSION_HIDDEN = 0x8000
  };
  return !object->versions || !(object->versions[symbol - object->symbols] & VERSION_HIDDEN);
}

static uint32_t after_in_chain(struct gnu_table table, uint32_t index) {
  return table.chain[index - table.first] & 1 ? 0 : index + 1;
}

/* Passes over the symbols with other hashes, since reading each one's name may fault a page in. */
static uint32_t next_with_same_hash(struct gnu_table table, const char *name, uint32_t index) {
  uint32_t hash = index ? table.chain[index - table.first] : gnu_hash(name);
  index = index ? after_in_chain(table, index) : table.buckets[hash % table.bucket_count];
  while (index && (table.chain[index - table.first] ^ hash) > 1)
    index = after_in_chain(table, index);
  return index;
}

/* The next index after `index` that may have the name; zero starts the walk and ends it. */
static uint32_t next_in_bucket(const struct loaded *object, const char *name, uint32_t index) {
  if (object->gnu_hash && object->gnu_hash[0])
    return next_with_same_hash(gnu_table(object->gnu_hash), name, index);
  if (!object->sysv_hash || !object->sysv_hash[0])
    return 0;
  uint32_t bucket_count = object->sysv_hash[0];
  const uint32_t *buckets = object->sysv_hash + 2;
  return index ? buckets[bucket_count + index] : buckets[sysv_hash(name) % bucket_count];
}

const Elf64_Sym *loaded_find(const struct loaded *object, const char *name,
                             const Elf64_Sym *previous) {
  uint32_t index = previous ? previous - object->symbols : 0;
  while ((index = next_in_bucket(object, name, index))) {
    const Elf64_Sym *symbol = &object->symbols[index];
    if (symbol->st_shndx != SHN_UNDEF && strcmp(loaded_name(object, symbol), name) == 0)
      return symbol;
  }
  return NULL;
}
