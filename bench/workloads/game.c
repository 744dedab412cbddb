/* The small object that the reload suite replaces. VERSION differs between its builds. */
#include <sqlite3.h>
#include <stdio.h>

static int calls;
static char last_query[64];

static int ask(sqlite3 *database, int operand) {
  sqlite3_stmt *statement;
  snprintf(last_query, sizeof last_query, "SELECT %d * 1000 + %d", VERSION, operand);
  sqlite3_prepare_v2(database, last_query, -1, &statement, NULL);
  sqlite3_step(statement);
  int answer = sqlite3_column_int(statement, 0);
  sqlite3_finalize(statement);
  return answer;
}

/* The version in thousands, plus how often it has been called. */
int play(void) {
  static sqlite3 *database;
  if (!database)
    sqlite3_open(":memory:", &database);
  return ask(database, ++calls);
}
