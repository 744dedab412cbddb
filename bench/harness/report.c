#include "harness/bench.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static bool missed;

void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("graft-bench: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  _Exit(EXIT_FAILURE);
}

void check(const graft_error *error) {
  if (error)
    fail("%s", graft_error_message(error));
}

/* Decimal places for three significant digits. */
static int places(double value) {
  return value < 9.995 ? 2 : value < 99.95 ? 1 : 0;
}

static const char *show_scaled(double value, double step, const char *const units[4]) {
  if (isnan(value))
    return "-";
  size_t unit = 0;
  for (; value >= step && unit < 3; unit++)
    value /= step;
  return text("%.*f %s", places(value), value, units[unit]);
}

const char *show_seconds(double seconds) {
  return show_scaled(seconds * 1e9, 1000, (const char *const[]){"ns", "us", "ms", "s"});
}

const char *show_bytes(double bytes) {
  return show_scaled(bytes, 1024, (const char *const[]){"B", "KiB", "MiB", "GiB"});
}

static void print_verdict(const char *what, double value, const char *unit, const char *target,
                          bool met) {
  if (isnan(value))
    return;
  printf("  %-50s %10s   target %-18s %s\n", what, text("%.*f%s", places(value), value, unit),
         target, met ? "met" : "MISSED");
  missed |= !met;
}

void expect_at_least(const char *what, double value, double target, const char *unit) {
  print_verdict(what, value, unit, text("at least %g%s", target, unit), value >= target);
}

void expect_at_most(const char *what, double value, double target, const char *unit) {
  print_verdict(what, value, unit, text("at most %g%s", target, unit), value <= target);
}

bool missed_a_target(void) {
  return missed;
}
