/* An expression compiler with no LLVM. It compiles each function at its first call, and again once
 * it is hot. The first tier counts its calls. The second does not, and calls itself directly.
 *
 *   cc main.c $(pkg-config --cflags --libs graft) -o tiers
 *   ./tiers 'fib = n < 2 ? n : fib(n - 1) + fib(n - 2)' 'main = fib(30)'
 *
 * Each argument defines a function of one number, n. The last one is run. */
#include "templates.h"

#include <graft/code.h>
#include <graft/lazy.h>

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  HOT_CALLS = 1000,
  LONGEST_NAME = 31,
  LONGEST_SOURCE = 256, /* which also bounds the code, and the parser's depth */
  MOST_STEPS = 4 * LONGEST_SOURCE,
  LONGEST_TEMPLATE = 16,
};

struct definition {
  char name[LONGEST_NAME + 1];
  const char *source;
  graft_function *function;
  long calls;
};

static graft_session *session;

/* ---- From source to machine code ---- */

struct compiler {
  const struct definition *definition;
  int tier;
  const char *next; /* in the source */
  graft_graph *graph;
  uint8_t code[MOST_STEPS * LONGEST_TEMPLATE];
  size_t size;
  graft_edge edges[MOST_STEPS]; /* one with no target leads to its addend in this code */
  size_t edge_count;
};

/* Returns the edge of the operation's operand, if it has one. */
static graft_edge *emit(struct compiler *compiler, enum operation operation, graft_symbol target) {
  const struct template *template = &templates[operation];
  graft_edge *edge = &compiler->edges[compiler->edge_count];
  *edge = template->operand;
  edge->offset += compiler->size;
  edge->target = target;
  compiler->edge_count += edge->kind != GRAFT_EDGE_KEEP_ALIVE;
  memcpy(compiler->code + compiler->size, template->code, template->size);
  compiler->size += template->size;
  return edge;
}

static void emit_number(struct compiler *compiler, uint64_t number) {
  emit(compiler, LOAD_NUMBER, graft_graph_add_absolute(compiler->graph, NULL, number, 0));
}

static void emit_call(struct compiler *compiler, const char *name) {
  bool is_direct = compiler->tier == 2 && !strcmp(name, compiler->definition->name);
  emit(compiler, CALL, is_direct ? GRAFT_NONE : graft_graph_add_external(compiler->graph, name, 0));
}

static bool accept(struct compiler *compiler, char token) {
  compiler->next += strspn(compiler->next, " ");
  bool is_next = *compiler->next == token;
  compiler->next += is_next && token;
  return is_next;
}

static void expect(struct compiler *compiler, char token) {
  if (!accept(compiler, token))
    graft_graph_fail(compiler->graph, "syntax error");
}

/* NOLINTBEGIN(misc-no-recursion) */
static void parse_expression(struct compiler *compiler);

static void parse_operand(struct compiler *compiler) {
  char name[LONGEST_NAME + 1];
  int length;
  if (accept(compiler, '(')) {
    parse_expression(compiler);
    expect(compiler, ')');
  } else if (isdigit((unsigned char)*compiler->next)) {
    char *end;
    emit_number(compiler, strtoull(compiler->next, &end, 10));
    compiler->next = end;
  } else if (sscanf(compiler->next, "%31[a-z]%n", name, &length) != 1) {
    graft_graph_fail(compiler->graph, "syntax error");
  } else if (compiler->next += length, !strcmp(name, "n")) {
    emit(compiler, LOAD_ARGUMENT, GRAFT_NONE);
  } else {
    parse_operand(compiler);
    emit_call(compiler, name);
  }
}

/* Takes the operators from `operators[first]` on, which bind tighter than those before. */
static void parse_operators(struct compiler *compiler, size_t first) {
  static const struct {
    char token;
    enum operation operation;
    size_t tighter;
  } operators[] = {{'<', LESS, 1}, {'+', ADD, 3}, {'-', SUBTRACT, 3}, {'*', MULTIPLY, 4}};
  parse_operand(compiler);
  for (size_t i = first; i < sizeof operators / sizeof *operators;) {
    if (!accept(compiler, operators[i].token)) {
      i++;
      continue;
    }
    emit(compiler, PUSH, GRAFT_NONE);
    parse_operators(compiler, operators[i].tighter);
    emit(compiler, POP, GRAFT_NONE);
    emit(compiler, operators[i].operation, GRAFT_NONE);
    i = first;
  }
}

static void parse_expression(struct compiler *compiler) {
  parse_operators(compiler, 0);
  if (!accept(compiler, '?'))
    return;
  graft_edge *to_else = emit(compiler, JUMP_IF_ZERO, GRAFT_NONE);
  parse_expression(compiler);
  graft_edge *to_end = emit(compiler, JUMP, GRAFT_NONE);
  expect(compiler, ':');
  to_else->addend += (int64_t)compiler->size;
  parse_expression(compiler);
  to_end->addend += (int64_t)compiler->size;
}
/* NOLINTEND(misc-no-recursion) */

/* ---- From machine code to a module ---- */

/* No call is checked here: the link keeps the first failure and reports it when it finishes. */
static void add_function(struct compiler *compiler) {
  graft_graph *graph = compiler->graph;
  graft_section text = graft_graph_add_section(graph, ".text", GRAFT_CODE);
  graft_block block = graft_graph_add_block(graph, text, compiler->code, compiler->size, 16);
  graft_symbol start = graft_graph_add_symbol(graph, "the_body", block, 0, compiler->size,
                                              GRAFT_SYMBOL_GLOBAL | GRAFT_SYMBOL_FUNCTION);
  for (graft_edge *edge = compiler->edges; edge < compiler->edges + compiler->edge_count; edge++) {
    if (edge->target == GRAFT_NONE)
      edge->target = start;
    graft_graph_add_edge(graph, block, edge);
  }
  graft_frame frame = {sizeof frame, GRAFT_FRAME_POINTER, .prologue_length = templates[ENTER].size};
  graft_graph_add_frame(graph, start, &frame);
}

static const void *compile(const struct definition *definition, int tier) {
  graft_error *error;
  graft_link_options options = {sizeof options, .name = definition->name};
  graft_link *link = graft_link_new(session, &options, &error);
  if (link) {
    struct compiler compiler = {definition, tier, definition->source,
                                .graph = graft_link_graph(link)};
    emit(&compiler, ENTER, GRAFT_NONE);
    if (tier == 1) {
      emit_number(&compiler, (uintptr_t)definition);
      emit_call(&compiler, "count_call");
    }
    parse_expression(&compiler);
    expect(&compiler, '\0');
    emit(&compiler, LEAVE, GRAFT_NONE);
    add_function(&compiler);
  }
  graft_module *module = graft_link_finish(link, &error);
  if (module)
    printf("compiled %s at tier %d\n", definition->name, tier);
  else
    fprintf(stderr, "cannot compile %s: %s\n", definition->name, graft_error_message(error));
  graft_error_free(error);
  return graft_lookup(module, "the_body");
}

/* ---- Tiers ---- */

static const void *compile_first_tier(void *definition, graft_function *function) {
  (void)function;
  return compile(definition, 1);
}

/* Calls of the first tier are still on the stack, so its module stays loaded. */
static void count_call(struct definition *definition) {
  const void *body = ++definition->calls == HOT_CALLS ? compile(definition, 2) : NULL;
  if (body)
    graft_function_redirect(definition->function, body, NULL);
}

static void give_up(void) {
  exit(1);
}

static bool define(struct definition *definition, const char *text, graft_error **error) {
  int length = 0;
  if (sscanf(text, " %31[a-z] =%n", definition->name, &length) != 1 || !length ||
      strlen(text) > LONGEST_SOURCE)
    return false;
  definition->source = text + length;
  graft_function_options options = {sizeof options,        GRAFT_LINK_PUBLISH,
                                    definition->name,      .compile = compile_first_tier,
                                    .context = definition, .on_failure = give_up};
  definition->function = graft_function_new(session, &options, error);
  return definition->function != NULL;
}

int main(int argc, char **argv) {
  graft_error *error = NULL;
  graft_session_options options = {sizeof options, .flags = GRAFT_SESSION_NO_PROCESS_SYMBOLS};
  session = graft_session_new(&options, &error);
  struct definition *definitions = calloc((size_t)argc, sizeof *definitions);
  bool is_ready =
      argc > 1 && definitions && session && graft_define(session, "count_call", count_call, &error);
  for (int i = 1; is_ready && i < argc; i++)
    is_ready = define(&definitions[i], argv[i], &error);
  if (is_ready) {
    int64_t (*run)(int64_t) = graft_function_address(definitions[argc - 1].function);
    printf("%" PRId64 "\n", run(0));
  } else {
    fprintf(stderr, "%s\n",
            error ? graft_error_message(error) : "usage: tiers 'NAME = EXPRESSION'...");
  }
  graft_error_free(error);
  graft_session_free(session);
  free(definitions);
  return !is_ready;
}
