/* An archive is a magic string and then members, each a 60-byte text header and its content padded
 * to an even length. The flavours differ in long names and in the index:
 *
 *         a long name                                 the index
 *   GNU   "/N": at offset N in the member "//"        "/" or "/SYM64/", big-endian
 *   BSD   "#1/N": the first N bytes of the content    "__.SYMDEF" and its kin, little-endian
 *
 * A thin archive is a GNU one that holds its members' paths instead of their content.
 * There, "/N:M" is the member at offset M of the ordinary archive whose path is at N. */
#include "format/archive.h"

#include "format/size_budget.h"

#include <inttypes.h>

enum {
  MAGIC_SIZE = 8,
  LONGEST_NAME = 4096, /* of a member, with its padding or its end mark */
};

struct member_header {
  char name[16];
  char date_owner_and_mode[32];
  char size[10];
  char end[2];
};

bool archive_has_magic(struct bytes bytes) {
  return bytes_start_with(bytes, "!<arch>\n", MAGIC_SIZE) ||
         bytes_start_with(bytes, "!<thin>\n", MAGIC_SIZE);
}

static bool fail(const struct archive *archive, const char *what, uint64_t offset) {
  graft_error **error = &archive->graph->error;
  error_set(error, GRAFT_ERROR_MALFORMED, "%s: damaged archive: %s at offset %" PRIu64,
            archive->name, what, offset);
  return error_hint(error, "build it again, and check that it was written in full");
}

static bool fail_index(const struct archive *archive) {
  return fail(archive, "the index is truncated", MAGIC_SIZE);
}

/* Returns how many digits there were. */
static size_t parse_decimal(const char *text, size_t width, uint64_t *value) {
  size_t digits = 0;
  for (*value = 0; digits < width && text[digits] >= '0' && text[digits] <= '9'; digits++)
    *value = *value * 10 + (uint64_t)(text[digits] - '0');
  return digits;
}

static struct bytes without_trailing(struct bytes text, uint8_t padding) {
  while (text.size && text.data[text.size - 1] == padding)
    text.size--;
  return text;
}

static bool is_named(const struct archive_member *member, const char *name) {
  return member->name.size == strlen(name) && bytes_start_with(member->name, name, strlen(name));
}

static bool is_gnu_table(const struct archive_member *member) {
  return is_named(member, "/") || is_named(member, "//") || is_named(member, "/SYM64/");
}

static bool read_long_name(const struct archive *archive, uint64_t offset,
                           struct archive_member *member) {
  const char *field = (const char *)member->name.data;
  uint64_t number;
  if (bytes_start_with(member->name, "#1/", 3) &&
      parse_decimal(field + 3, member->name.size - 3, &number)) {
    if (number > LONGEST_NAME || !bytes_slice(member->content, 0, number, &member->name))
      return fail(archive, "a name is longer than its member, or than 4096 bytes", offset);
    member->name = without_trailing(member->name, '\0');
    member->content = (struct bytes){member->content.data + number, member->content.size - number};
    return true;
  }
  size_t end_of_number = bytes_start_with(member->name, "/", 1)
                             ? 1 + parse_decimal(field + 1, member->name.size - 1, &number)
                             : 0;
  if (end_of_number > 1) {
    if (end_of_number < member->name.size && field[end_of_number] == ':')
      parse_decimal(field + end_of_number + 1, member->name.size - end_of_number - 1,
                    &member->nested);
    struct bytes table = archive->long_names;
    const uint8_t *end = number < table.size ? memchr(table.data + number, '\n',
                                                      min_u64(table.size - number, LONGEST_NAME))
                                             : NULL;
    if (!end)
      return fail(archive, "a name is outside the name table, or longer than 4096 bytes", offset);
    member->name = (struct bytes){table.data + number, (size_t)(end - table.data) - number};
  }
  member->name = without_trailing(member->name, '/');
  return true;
}

bool archive_member_at(const struct archive *archive, uint64_t offset,
                       struct archive_member *member) {
  struct member_header header;
  uint64_t size;
  if (!bytes_read(archive->bytes, offset, &header, sizeof header) ||
      memcmp(header.end, "`\n", 2) != 0 || !parse_decimal(header.size, sizeof header.size, &size))
    return fail(archive, "there is no whole member header", offset);
  member->name =
      without_trailing((struct bytes){archive->bytes.data + offset, sizeof header.name}, ' ');
  member->nested = 0;
  bool is_table = is_gnu_table(member);
  if (archive->is_thin && !is_table)
    size = 0;
  if (!bytes_slice(archive->bytes, offset + sizeof header, size, &member->content))
    return fail(archive, "a member is truncated", offset);
  member->next = align_up(offset + sizeof header + size, 2);
  return is_table || read_long_name(archive, offset, member);
}

bool archive_count_member(const struct archive *archive, const struct archive_member *member,
                          uint64_t *budget) {
  return archive->is_thin || spend(budget, member->content.size) ||
         fail(archive, "the index leads to members that overlap", MAGIC_SIZE);
}

bool archive_open(struct archive *archive, graft_graph *graph, const char *name,
                  struct bytes bytes) {
  *archive = (struct archive){graph, name, bytes, bytes_start_with(bytes, "!<thin>", 7),
                              .first_member = MAGIC_SIZE};
  while (archive->first_member < bytes.size) {
    struct archive_member member;
    if (!archive_member_at(archive, archive->first_member, &member))
      return false;
    bool is_bsd_index = bytes_start_with(member.name, "__.SYMDEF", 9);
    if (is_named(&member, "//")) {
      archive->long_names = member.content;
    } else if (is_bsd_index || is_gnu_table(&member)) {
      bool is_wide =
          is_named(&member, "/SYM64/") || bytes_start_with(member.name, "__.SYMDEF_64", 12);
      archive->index = member.content;
      archive->index_word = is_wide ? 8 : 4;
      archive->index_is_bsd = is_bsd_index;
    } else {
      break;
    }
    archive->first_member = member.next;
  }
  return true;
}

static uint64_t read_word(const struct archive *archive, struct cursor *cursor) {
  uint64_t word = cursor_unsigned(cursor, archive->index_word);
  return archive->index_is_bsd ? word : __builtin_bswap64(word) >> (64 - 8 * archive->index_word);
}

/* GNU: a count, that many member offsets, that many names.
 * BSD: a size in bytes, pairs of a name offset and a member offset, another size, the names. */
bool archive_count_symbols(const struct archive *archive, uint32_t *count) {
  size_t word = archive->index_word;
  struct cursor words = {.bytes = archive->index};
  uint64_t entries = read_word(archive, &words);
  if (archive->index_is_bsd)
    entries /= 2 * word;
  *count = (uint32_t)entries;
  return (!words.overrun && entries <= min_u64(archive->index.size / word, MAX_SYMBOLS)) ||
         fail_index(archive);
}

bool archive_parse_index(const struct archive *archive, struct archive_symbol *symbols,
                         uint32_t count) {
  size_t word = archive->index_word;
  size_t names_start = (archive->index_is_bsd ? 2 : 1) * (count + (size_t)1) * word;
  struct cursor words = {archive->index, word, false};
  struct cursor names = {archive->index, names_start, false};
  uint64_t budget = name_budget(archive->bytes.size);
  for (uint32_t i = 0; i < count; i++) {
    if (archive->index_is_bsd)
      names.offset = names_start + min_u64(read_word(archive, &words), archive->index.size);
    size_t name_start = names.offset;
    const char *text = cursor_string(&names);
    uint64_t member = read_word(archive, &words);
    if (words.overrun || names.overrun || member >= archive->bytes.size)
      return fail_index(archive);
    if (!spend(&budget, names.offset - name_start))
      return fail(archive, NAMES_OVER_BUDGET ", in the index", MAGIC_SIZE);
    symbols[i] = (struct archive_symbol){name_sized(text, names.offset - name_start - 1), member};
  }
  return true;
}

struct archive_symbol *archive_read_index(const struct archive *archive, uint32_t *count) {
  if (!archive_count_symbols(archive, count))
    return NULL;
  struct archive_symbol *symbols = arena_alloc(archive->graph->arena, *count * sizeof *symbols);
  return symbols && archive_parse_index(archive, symbols, *count) ? symbols : NULL;
}

bool archive_has_versions(const struct archive_symbol *symbols, uint32_t count) {
  for (uint32_t i = 0; i < count; i++)
    if (memchr(symbols[i].name.text, '@', symbols[i].name.length))
      return true;
  return false;
}
