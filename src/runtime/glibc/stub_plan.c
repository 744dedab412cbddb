#include "runtime/glibc/stub_plan.h"

#include "runtime/loaded.h"

#include <stdlib.h>

enum {
  FIXED_DYNAMIC_ENTRIES = 12 /* with the final DT_NULL */
};

/* The file is one writable segment, so an offset in it is also an address. */
struct file_layout {
  uint8_t *data;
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
                             .bucket_count = plan->symbol_count | 1};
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
  file.hash = reserve(&file, (2 + file.bucket_count + symbols) * sizeof(uint32_t), 8);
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
      {DT_HASH, {file->hash}},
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

static void write_symbols(const struct stub_plan *plan, struct file_layout *file) {
  Elf64_Sym *table = (Elf64_Sym *)(file->data + file->symbols);
  uint32_t *hash = (uint32_t *)(file->data + file->hash);
  uint32_t *buckets = hash + 2;
  uint32_t *chains = buckets + file->bucket_count;
  hash[0] = file->bucket_count;
  hash[1] = plan->symbol_count + 1;
  for (uint32_t index = 1; index <= plan->symbol_count; index++) {
    const struct stub_symbol *symbol = &plan->symbols[index - 1];
    table[index] = (Elf64_Sym){.st_name = add_string(file, symbol->name),
                               .st_info = symbol->info,
                               .st_shndx = symbol->is_defined ? SHN_ABS : SHN_UNDEF,
                               .st_value = symbol->address,
                               .st_size = symbol->size};
    if (!symbol->is_defined)
      continue;
    uint32_t *bucket = &buckets[sysv_hash(symbol->name) % file->bucket_count];
    chains[index] = *bucket;
    *bucket = index;
  }
}

static void write_relocations(const struct stub_plan *plan, struct file_layout *file) {
  Elf64_Rela *table = (Elf64_Rela *)(file->data + file->relocations);
  for (uint32_t i = 0; i < plan->relocation_count; i++) {
    const struct stub_relocation *relocation = &plan->relocations[i];
    table[i] = (Elf64_Rela){.r_offset = file->results + i * sizeof(struct stub_result),
                            .r_info = ELF64_R_INFO(relocation->symbol, relocation->type)};
  }
}

static bool write_file(const struct stub_plan *plan, struct file_layout *file,
                       graft_error **error) {
  *file = measure(plan);
  file->data = calloc(1, file->size);
  if (!file->data)
    return error_no_memory(error);
  write_header(plan, file);
  write_dynamic(plan, file);
  write_symbols(plan, file);
  write_relocations(plan, file);
  return true;
}

bool stub_plan_save(const struct stub_plan *plan, struct stub_file *saved, graft_error **error) {
  struct file_layout file;
  if (!write_file(plan, &file, error))
    return false;
  bool is_saved = stub_file_write((struct bytes){file.data, file.size}, saved, error);
  free(file.data);
  return is_saved;
}

bool stub_plan_load(const struct stub_plan *plan, int mode, struct stub *stub,
                    graft_error **error) {
  struct file_layout file;
  if (!write_file(plan, &file, error))
    return false;
  stub->library = stub_library_open((struct bytes){file.data, file.size}, mode, error);
  free(file.data);
  if (!stub->library)
    return false;
  uint64_t bias = stub_library_bias(stub->library);
  stub->results = pointer_at(bias + file.results);
  stub->tls_content = pointer_at(bias + file.tls);
  return true;
}
