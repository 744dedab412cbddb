#include "session/feature.h"

#include "runtime/libc.h"

bool fail_not_built(graft_error **error, const char *what, const char *option) {
  error_set(error, GRAFT_ERROR_UNSUPPORTED, "%s is not in this build of graft", what);
  if (libc_lacks(option))
    return error_hint(error, "it needs glibc");
  return error_hint(error, "build graft with -D%s=ON", option);
}

bool features_select(uint64_t session_flags, uint64_t link_flags, unsigned *members,
                     graft_error **error) {
  *members = 0;
  for (size_t i = 0; features[i]; i++) {
    const struct feature *feature = features[i];
    if (!(feature->session_flags & session_flags) && !(feature->link_flags & link_flags))
      continue;
    if (feature->missing_option)
      return fail_not_built(error, feature->name, feature->missing_option);
    *members |= 1U << i;
  }
  return true;
}

unsigned features_of_formats(unsigned formats) {
  unsigned members = 0;
  for (size_t i = 0; features[i]; i++)
    members |= features[i]->formats & formats ? 1U << i : 0;
  return members;
}
