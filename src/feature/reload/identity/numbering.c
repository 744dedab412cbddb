/* This is no demangler. It knows just enough of the Itanium C++ ABI's grammar (section 5.1) to tell
 * identifiers, which may hold any letters, from the codes between them. */
#include "feature/reload/identity/numbering.h"

#include "base/name.h"
#include "feature/reload/hash.h"

static const char digits[] = "0123456789";

struct scanner {
  const char *name, *at, *end;
  char *stem_end;
  struct numbering *numbering;
  unsigned open_lambdas; /* whose parameters are being read */
  /* Within the literal of an enum, L<type><value>E: the character that ends its type, or '0' if
   * that is a single identifier. The value would otherwise look like the length of an identifier.
   */
  char literal_type_end;
  bool is_before_value;
  bool has_template_arguments;
};

static void copy(struct scanner *scanner, size_t length) {
  length = min_u64(length, (size_t)(scanner->end - scanner->at));
  memcpy(scanner->stem_end, scanner->at, length);
  scanner->stem_end += length;
  scanner->at += length;
}

static uint32_t parse(const char *text, size_t length) {
  uint32_t value = 0;
  for (size_t i = 0; i < length; i++)
    value = value * 10 + (uint32_t)(text[i] - '0');
  return value;
}

/* Leaves `length` characters out of the stem. */
static void drop_number(struct scanner *scanner, size_t length, uint64_t number) {
  scanner->numbering->numbers = (scanner->numbering->numbers << 16) + number;
  scanner->at += length;
}

static void end_unnamed_type(struct scanner *scanner) {
  struct numbering *numbering = scanner->numbering;
  numbering->unnamed_types += numbering->unnamed_types < UINT8_MAX;
  numbering->prefix = (uint64_t)(scanner->at - scanner->name); /* hashed at the end */
  numbering->is_call_operator = after_prefix(scanner->at, "cl") != NULL;
}

/* After the "Ut" or the "E" of a lambda: nothing for the first, 0 for the second, and then "_". */
static void read_ordinal(struct scanner *scanner, size_t code_length) {
  size_t length = strspn(scanner->at + code_length, digits);
  copy(scanner, code_length);
  drop_number(scanner, length, length ? parse(scanner->at, length) + 1 : 0);
  copy(scanner, 1);
  end_unnamed_type(scanner);
}

static bool is_ordinal(const char *text) {
  return text[strspn(text, digits)] == '_';
}

static void read_identifier(struct scanner *scanner) {
  size_t width = strspn(scanner->at, digits);
  size_t length = parse(scanner->at, width);
  const char *text = scanner->at + width;
  bool is_value =
      *text == 'E' && (scanner->is_before_value || scanner->at[-1] == scanner->literal_type_end);
  scanner->is_before_value = !is_value && scanner->literal_type_end == '0';
  if (is_value || scanner->is_before_value)
    scanner->literal_type_end = '\0';
  if (is_value || length > (size_t)(scanner->end - text)) {
    copy(scanner, width);
  } else if (length > 2 && (after_prefix(text, "$_") || after_prefix(text, "._"))) {
    size_t start = length;
    while (start > 2 && strchr(digits, text[start - 1]))
      start--;
    drop_number(scanner, width + length, parse(text + start, length - start));
    *scanner->stem_end++ = '$';
    end_unnamed_type(scanner);
  } else {
    copy(scanner, width + length);
  }
}

/* "_0" to "_9", and then "__10_". The first of a name has none, so the others' are added to the
 * numbers without a place of their own, at a weight that no count of lambdas is likely to have. */
static void read_discriminator(struct scanner *scanner) {
  enum {
    WEIGHT = 1021
  };
  const char *at = scanner->at;
  size_t start = at[1] == '_' ? 2 : 1;
  size_t length = min_u64(strspn(at + start, digits), start == 1 ? 1 : SIZE_MAX);
  bool is_whole = start == 1 ? length == 1 : length > 1 && at[start + length] == '_';
  if (!scanner->numbering->is_local || !is_whole) {
    copy(scanner, 1);
    return;
  }
  scanner->numbering->numbers += ((uint64_t)parse(at + start, length) + 1) * WEIGHT;
  scanner->at += 2 * start - 1 + length;
}

/* A literal, or the mark of a static name. */
static void read_literal(struct scanner *scanner) {
  char next = scanner->at[1];
  if (next >= 'a' && next <= 'z') {
    copy(scanner, strcspn(scanner->at, "E") + 1);
    return;
  }
  if (next == 'N' || next == 'S')
    scanner->literal_type_end = next == 'N' ? 'E' : '_';
  else if (next != '_' && scanner->has_template_arguments && scanner->at[-1] != 'Z')
    scanner->literal_type_end = '0';
  copy(scanner, 1);
}

/* Copies a code of that length, and any index made of `alphabet` that follows and ends with "_". */
static void copy_indexed(struct scanner *scanner, size_t code_length, const char *alphabet) {
  size_t length = code_length + strspn(scanner->at + code_length, alphabet);
  copy(scanner, scanner->at[length] == '_' ? length + 1 : code_length);
}

static void read_code(struct scanner *scanner) {
  const char *at = scanner->at;
  if (after_prefix(at, "Ul")) {
    scanner->open_lambdas++;
    copy(scanner, 2);
  } else if (after_prefix(at, "Ut") && is_ordinal(at + 2)) {
    read_ordinal(scanner, 2);
  } else if (*at == 'E' && scanner->open_lambdas && is_ordinal(at + 1)) {
    scanner->open_lambdas--;
    read_ordinal(scanner, 1);
  } else if (*at == 'S') { /* a substitution */
    copy_indexed(scanner, 1, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ");
  } else if (*at == 'T' || *at == 'A') { /* a template's parameter, or an array */
    copy_indexed(scanner, 1, digits);
  } else if (after_prefix(at, "fp") || after_prefix(at, "Dv") || after_prefix(at, "DF")) {
    copy_indexed(scanner, 2, digits);
  } else if ((*at == 'C' || *at == 'D') && at[1] >= '0' && at[1] <= '5') { /* structors */
    copy(scanner, 2);
  } else {
    scanner->numbering->is_local |= *at == 'Z';
    scanner->has_template_arguments |= *at == 'I';
    copy(scanner, 1);
  }
}

static void read_mangled(struct scanner *scanner) {
  const char *name = scanner->name;
  bool is_special = name[2] == 'T' || name[2] == 'G'; /* a vtable, a guard and the like */
  copy(scanner, is_special ? 4 : 2);
  if (is_special && name[3] && strchr("hvc", name[3])) /* a thunk's offsets */
    copy(scanner, strspn(scanner->at, "0123456789_hnv"));
  while (scanner->at < scanner->end && *scanner->at != '.') {
    if (strchr(digits, *scanner->at))
      read_identifier(scanner);
    else if (*scanner->at == '_')
      read_discriminator(scanner);
    else if (*scanner->at == 'L')
      read_literal(scanner);
    else
      read_code(scanner);
  }
}

/* The length of the name, less any numbers after dots at its end. */
static size_t strip_suffixes(const char *name, uint32_t *suffix) {
  size_t length = strlen(name);
  for (;;) {
    size_t start = length;
    while (start && name[start - 1] >= '0' && name[start - 1] <= '9')
      start--;
    if (start == length || start < 2 || name[start - 1] != '.')
      return length;
    *suffix = (*suffix << 12) + parse(name + start, length - start) + 1;
    length = start - 1;
  }
}

bool numbering_of(const char *name, struct arena *arena, struct numbering *numbering) {
  *numbering = (struct numbering){.stem = name};
  size_t length = strip_suffixes(name, &numbering->suffix);
  bool may_be_numbered = after_prefix(name, "_Z") && strpbrk(name + 2, "ZU$.");
  if (!may_be_numbered && !numbering->suffix)
    return true;
  char *stem = arena_alloc(arena, length + 1);
  if (!stem)
    return false;
  struct scanner scanner = {name, name, name + length, stem, .numbering = numbering};
  if (may_be_numbered)
    read_mangled(&scanner);
  if (scanner.at < scanner.end)
    copy(&scanner, length);
  *scanner.stem_end = '\0';
  numbering->stem = stem;
  numbering->prefix = hash_bytes(0, name, numbering->prefix);
  return true;
}
