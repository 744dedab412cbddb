/* Types as C spells them, for messages. */
#include "format/btf/btf.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum {
  MAX_DERIVATIONS = 32
};

/* The arguments may point into `out`. */
__attribute__((format(printf, 2, 3))) static void set(struct btf_text *out, const char *format,
                                                      ...) {
  struct btf_text result;
  va_list arguments;
  va_start(arguments, format);
  if (vsnprintf(result.text, sizeof result.text, format, arguments) >= (int)sizeof result.text)
    memcpy(result.text + sizeof result.text - sizeof "...", "...", sizeof "...");
  va_end(arguments);
  *out = result;
}

static bool is_full(const struct btf_text *text) {
  return strlen(text->text) + 1 == sizeof text->text;
}

static const char *keyword_of(struct btf_type type) {
  if (type.kind == BTF_UNION || (type.kind == BTF_FORWARD && type.has_flag))
    return "union";
  if (type.kind == BTF_STRUCT || type.kind == BTF_FORWARD)
    return "struct";
  if (btf_is_enum(type))
    return "enum";
  return type.kind == BTF_VOID ? "void" : "";
}

static const char *space_if(bool condition) {
  return condition ? " " : "";
}

/* Builds the declarator of `name` from the inside out. `parameters` are those of the first
 * prototype on the way, and `body` follows the name of the type at the end. */
static void declare(const struct btf *btf, uint32_t id, const char *name, const char *parameters,
                    const char *body, struct btf_text *out) {
  struct btf_type type = btf_type(btf, id);
  const char *qualifier = "";
  set(out, "%s", name);
  for (int i = 0; i < MAX_DERIVATIONS; i++, type = btf_type(btf, id)) {
    id = type.value;
    if ((type.kind == BTF_ARRAY || type.kind == BTF_PROTOTYPE) && out->text[0] == '*')
      set(out, "(%s)", out->text);
    if (type.kind == BTF_POINTER) {
      set(out, "*%s%s", qualifier, out->text);
      qualifier = "";
    } else if (type.kind == BTF_ARRAY) {
      set(out, "%s[%.0" PRIu32 "]", out->text, btf_element_count(type));
      id = btf_element_type(type);
    } else if (type.kind == BTF_PROTOTYPE) {
      set(out, "%s(%s)", out->text, parameters);
      parameters = "...";
    } else if (type.kind == BTF_CONST) {
      qualifier = "const ";
    } else if (type.kind != BTF_VOLATILE && type.kind != BTF_RESTRICT &&
               type.kind != BTF_TYPE_TAG) {
      break;
    }
  }
  const char *keyword = keyword_of(type);
  set(out, "%s%s%s%s%s%s%s", qualifier, keyword, space_if(*keyword && *type.name), type.name, body,
      space_if(out->text[0] && out->text[0] != '['), out->text);
}

static void spell_parameters(const struct btf *btf, struct btf_type prototype,
                             struct btf_text *out) {
  set(out, "%s", prototype.count ? "" : "void");
  for (uint32_t i = 0; i < prototype.count && !is_full(out); i++) {
    struct btf_text parameter = {"..."};
    uint32_t id = btf_member(btf, prototype, i).type;
    if (id)
      declare(btf, id, "", "...", "", &parameter);
    set(out, "%s%s%s", out->text, i ? ", " : "", parameter.text);
  }
}

static void spell_field(const struct btf *btf, struct btf_member field, bool is_map,
                        struct btf_text *out) {
  struct btf_type pointer = btf_type(btf, field.type);
  struct btf_type pointee = btf_type(btf, pointer.value);
  if (!is_map || pointer.kind != BTF_POINTER) {
    declare(btf, field.type, field.name, "...", "", out);
    if (field.bit_size)
      set(out, "%s:%" PRIu32, out->text, field.bit_size);
  } else if (!strcmp(field.name, "key") || !strcmp(field.name, "value") ||
             pointee.kind != BTF_ARRAY) {
    declare(btf, pointer.value, "", "...", "", out);
    set(out, "__type(%s, %s)", field.name, out->text);
  } else {
    set(out, "__uint(%s, %" PRIu32 ")", field.name, btf_element_count(pointee));
  }
}

static void spell_body(const struct btf *btf, struct btf_type type, bool is_map,
                       struct btf_text *out) {
  set(out, " {");
  for (uint32_t i = 0; i < type.count && !is_full(out); i++) {
    struct btf_text field;
    spell_field(btf, btf_member(btf, type, i), is_map, &field);
    set(out, "%s%s%s;", out->text, space_if(i), field.text);
  }
  set(out, "%s}", out->text);
}

void btf_spell(const struct btf *btf, uint32_t id, enum btf_detail detail, struct btf_text *out) {
  struct btf_text parameters = {"..."}, body = {""};
  struct btf_type type = btf_type(btf, id);
  const char *name = "";
  if (type.kind == BTF_FUNCTION || type.kind == BTF_VARIABLE) {
    name = type.name;
    id = type.value;
  }
  type = btf_plain_type(btf, id);
  if (type.kind == BTF_PROTOTYPE)
    spell_parameters(btf, type, &parameters);
  if (detail != BTF_BY_NAME && btf_is_composite(type)) {
    id = btf_plain_id(btf, id);
    spell_body(btf, type, detail == BTF_AS_MAP, &body);
  }
  declare(btf, id, name, parameters.text, body.text, out);
}
