#include <sqlite3.h>
#include <stddef.h>

/* A query would take longer than a fast link, and hide the differences between linkers. */
long entry(void) {
  return sqlite3_libversion_number();
}

long verify(void) {
  sqlite3 *database;
  sqlite3_stmt *query;
  sqlite3_open(":memory:", &database);
  sqlite3_prepare_v2(database,
                     "with recursive n(i) as (select 1 union all select i + 1 from n where i < 100)"
                     "select sum(i * i) + sqrt(1764) from n",
                     -1, &query, NULL);
  long sum = sqlite3_step(query) == SQLITE_ROW ? sqlite3_column_int(query, 0) : -1;
  sqlite3_finalize(query);
  sqlite3_close(database);
  sqlite3_shutdown();
  return sum;
}
