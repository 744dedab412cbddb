/* FLAGS: -g0 */
#include "../switches/cases.h"
#include "common.h"

unsigned VERSION SEC("version") = 1;

u64 second(u64 x) {
  SWITCH(x, 7)
}
