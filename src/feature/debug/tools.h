/* Debuggers and profilers. */
#ifndef GRAFT_FEATURE_DEBUG_TOOLS_H
#define GRAFT_FEATURE_DEBUG_TOOLS_H

#include "session/session.h"

enum {
  PERF_FLAGS = GRAFT_SESSION_PERF_MAP | GRAFT_SESSION_JITDUMP,
  TOOL_FLAGS = GRAFT_SESSION_GDB | PERF_FLAGS,
};

/* Tells the tools that the session asked for about a module that is linked and has its exports. */
bool tools_announce(graft_link *link);

#endif
