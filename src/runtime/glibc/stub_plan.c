#include "runtime/glibc/stub_plan.h"

#include "runtime/loaded.h"

enum {
  FIXED_DYNAMIC_ENTRIES = 12, /* with the final DT_NULL */
  HASH_HEADER_WORDS = 6,      /* with its Bloom filter */
};

/* The file is one writable segment, so an offset in it is also an address. */
struct file_layout {
  struct heap heap; /* the default one, which has huge pages for a large program's names */
  uint8_t *data;
  size_t allocated; /* with scratch memory after the file */
  uint64_t dynamic, symbols, relocations, results, constructor, hash, strings, tls, size;
  uint64_t strings_size, strings_used;
  uint32_t bucket_count;
};

static uint64_t reserve(struct file_layout *file, uint64_t size, uint64_t alignment) {
  uint64_t offset = align_up(file->size, alignment);
  file->size = offset + size;
  return offset;
}

static struct file_layout measure(const struct stub_plan *plan) {
  struct file_layout file = {.size = sizeof(struct stub_header),
                             .strings_size = 1,
                             .strings_used = 1,
                             .bucket_count = plan->symbol_count / 2 | 1};
  for (uint32_t i = 0; i < plan->needed_count; i++)
    file.strings_size += strlen(plan->needed[i]) + 1;
  for (uint32_t i = 0; i < plan->symbol_count; i++)
    file.strings_size += strlen(plan->symbols[i].name) + 1;

  uint64_t symbols = (uint64_t)plan->symbol_count + 1;
  uint64_t entries = (uint64_t)plan->needed_count + FIXED_DYNAMIC_ENTRIES;
  file.dynamic = reserve(&file, entries * sizeof(Elf64_Dyn), 8);
  file.symbols = reserve(&file, symbols * sizeof(Elf64_Sym), 8);
  file.relocations = reserve(&file, plan->relocation_count * sizeof(Elf64_Rela), 8);
  file.results = reserve(&file, plan->relocation_count * sizeof(struct stub_result), 16);
  file.constructor = reserve(&file, sizeof plan->first_constructor, 8);
  file.hash =
      reserve(&file, (HASH_HEADER_WORDS + file.bucket_count + symbols) * sizeof(uint32_t), 8);
  file.strings = reserve(&file, file.strings_size, 1);
  /* The loader keeps the image's address modulo its alignment, so that must be zero. */
  file.tls = reserve(&file, max_u64(plan->tls.content.size, plan->tls_content_room),
                     max_u64(plan->tls.alignment, 1));
  return file;
}

static uint32_t add_string(struct file_layout *file, const char *text) {
  uint64_t offset = file->strings_used;
  size_t size = strlen(text) + 1;
  memcpy(file->data + file->strings + offset, text, size);
  file->strings_used += size;
  return offset;
}

static Elf64_Phdr segment(uint32_t type, uint64_t start, uint64_t end, uint64_t alignment) {
  return (Elf64_Phdr){.p_type = type,
                      .p_flags = PF_R | PF_W,
                      .p_offset = start,
                      .p_vaddr = start,
                      .p_filesz = end - start,
                      .p_memsz = end - start,
                      .p_align = alignment};
}

static void write_header(const struct stub_plan *plan, struct file_layout *file) {
  struct stub_header *header = (struct stub_header *)file->data;
  stub_header_init(header, 0);
  stub_header_add(header, segment(PT_LOAD, 0, file->size, page_size()));
  stub_header_add(header, segment(PT_DYNAMIC, file->dynamic, file->symbols, 8));
  if (!plan->tls.size)
    return;
  Elf64_Phdr tls = segment(PT_TLS, file->tls, file->size, plan->tls.alignment);
  tls.p_memsz = plan->tls.size;
  stub_header_add(header, tls);
  if (plan->tls.content.size)
    memcpy(file->data + file->tls, plan->tls.content.data, plan->tls.content.size);
}

static void write_dynamic(const struct stub_plan *plan, struct file_layout *file) {
  Elf64_Dyn *entry = (Elf64_Dyn *)(file->data + file->dynamic);
  for (uint32_t i = 0; i < plan->needed_count; i++)
    *entry++ = (Elf64_Dyn){DT_NEEDED, {add_string(file, plan->needed[i])}};
  const Elf64_Dyn fixed[FIXED_DYNAMIC_ENTRIES] = {
      {DT_GNU_HASH, {file->hash}},
      {DT_STRTAB, {file->strings}},
      {DT_STRSZ, {file->strings_size}},
      {DT_SYMTAB, {file->symbols}},
      {DT_SYMENT, {sizeof(Elf64_Sym)}},
      {DT_RELA, {file->relocations}},
      {DT_RELASZ, {plan->relocation_count * sizeof(Elf64_Rela)}},
      {DT_RELAENT, {sizeof(Elf64_Rela)}},
      {DT_INIT_ARRAY, {file->constructor}},
      {DT_INIT_ARRAYSZ, {plan->first_constructor ? sizeof plan->first_constructor : 0}},
      {DT_FLAGS_1, {plan->first_constructor ? DF_1_INITFIRST : 0}},
  };
  store64(file->data + file->constructor, (uintptr_t)plan->first_constructor);
  memcpy(entry, fixed, sizeof fixed);
}

/* Where a symbol of the plan is in the file, whose hash table needs them sorted by bucket. */
struct placed_symbol {
  uint32_t hash, index, name;
};

/* A GNU hash table is a header, a Bloom filter, each bucket's first symbol, and each symbol's hash
 * with the low bit set if it ends its bucket. This filter lets every name through. */
static void write_hash_table(const struct stub_plan *plan, struct file_layout *file,
                             struct placed_symbol *placed) {
  uint32_t count = file->bucket_count;
  const uint32_t header[HASH_HEADER_WORDS] = {count, 1, 1, 0, UINT32_MAX, UINT32_MAX};
  uint32_t *buckets = mempcpy(file->data + file->hash, header, sizeof header);
  uint32_t *chains = buckets + count - 1; /* by symbol index, which starts at 1 */
  for (uint32_t i = 0; i < plan->symbol_count; i++) {
    placed[i].name = add_string(file, plan->symbols[i].name);
    /* Under a wrong hash, no look-up finds an undefined symbol. */
    placed[i].hash = gnu_hash(plan->symbols[i].name) ^ (plan->symbols[i].is_defined ? 0 : 2);
  }
  for (uint32_t i = 0; i < plan->symbol_count; i++)
    buckets[placed[i].hash % count]++;
  for (uint32_t i = 0, end = 1; i < count; i++) {
    if (!buckets[i])
      continue;
    buckets[i] = end += buckets[i];
    chains[end - 1] = 1;
  }
  for (uint32_t i = plan->symbol_count; i-- > 0;) {
    placed[i].index = --buckets[placed[i].hash % count];
    chains[placed[i].index] |= placed[i].hash & ~1U;
  }
}

static void write_symbols(const struct stub_plan *plan, struct file_layout *file,
                          const struct placed_symbol *placed) {
  Elf64_Sym *table = (Elf64_Sym *)(file->data + file->symbols);
  for (uint32_t i = 0; i < plan->symbol_count; i++) {
    const struct stub_symbol *symbol = &plan->symbols[i];
    table[placed[i].index] = (Elf64_Sym){.st_name = placed[i].name,
                                         .st_info = symbol->info,
                                         .st_shndx = symbol->is_defined ? SHN_ABS : SHN_UNDEF,
                                         .st_value = symbol->address,
                                         .st_size = symbol->size};
  }
}

static void write_relocations(const struct stub_plan *plan, struct file_layout *file,
                              const struct placed_symbol *placed) {
  Elf64_Rela *table = (Elf64_Rela *)(file->data + file->relocations);
  for (uint32_t i = 0; i < plan->relocation_count; i++) {
    const struct stub_relocation *relocation = &plan->relocations[i];
    uint32_t symbol = relocation->symbol ? placed[relocation->symbol - 1].index : 0;
    table[i] = (Elf64_Rela){.r_offset = file->results + i * sizeof(struct stub_result),
                            .r_info = ELF64_R_INFO(symbol, relocation->type)};
  }
}

static bool write_file(const struct stub_plan *plan, struct file_layout *file,
                       graft_error **error) {
  *file = measure(plan);
  size_t size = align_up(file->size, sizeof(uint32_t));
  file->allocated = size + plan->symbol_count * sizeof(struct placed_symbol);
  file->data = heap_alloc_zeroed(&file->heap, file->allocated, error);
  if (!file->data)
    return false;
  struct placed_symbol *placed = (struct placed_symbol *)(file->data + size);
  write_header(plan, file);
  write_dynamic(plan, file);
  write_hash_table(plan, file, placed);
  write_symbols(plan, file, placed);
  write_relocations(plan, file, placed);
  return true;
}

bool stub_plan_save(const struct stub_plan *plan, struct stub_file *saved, graft_error **error) {
  struct file_layout file;
  if (!write_file(plan, &file, error))
    return false;
  bool is_saved = stub_file_write((struct bytes){file.data, file.size}, saved, error);
  heap_free(&file.heap, file.data, file.allocated);
  return is_saved;
}

bool stub_plan_load(const struct stub_plan *plan, int mode, struct stub *stub,
                    graft_error **error) {
  struct file_layout file;
  if (!write_file(plan, &file, error))
    return false;
  stub->library = stub_library_open((struct bytes){file.data, file.size}, mode, error);
  heap_free(&file.heap, file.data, file.allocated);
  if (!stub->library)
    return false;
  uint64_t bias = stub_library_bias(stub->library);
  stub->results = pointer_at(bias + file.results);
  stub->tls_content = pointer_at(bias + file.tls);
  return true;
}
