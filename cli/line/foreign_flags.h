/* The flags of cc and ld that pkg-config and build systems put on a link line. */
#ifndef GRAFT_CLI_TOOLCHAIN_H
#define GRAFT_CLI_TOOLCHAIN_H

#include <stdbool.h>

/* Whether the flag's value is the next word. */
bool toolchain_flag_takes_next(const char *flag);

/* The option of graft's that means the same, or NULL if the flag makes no difference here. Exits
 * if it is unknown, or asks for what graft does not do. A separate value is joined on with '='. */
const char *translate_toolchain_flag(const char *flag);

#endif
