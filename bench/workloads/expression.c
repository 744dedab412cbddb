/* What a query engine might compile: a filter and a sum over rows. */
#include <stdlib.h>

struct row {
  const char *text;
  long key;
  double price;
};

double total(const struct row *rows, long count, long lowest, long highest) {
  double sum = 0;
  for (long i = 0; i < count; i++) {
    if (rows[i].key < lowest || rows[i].key > highest)
      continue;
    long quantity = rows[i].text ? strtol(rows[i].text, NULL, 10) : 1;
    sum += rows[i].price * (double)quantity;
  }
  return sum;
}
