set(host_protection_options -fcf-protection=full)
# GCC would clear and copy structs with `rep`, whose start-up is a twentieth of a small link.
set(host_copy_options $<$<COMPILE_LANG_AND_ID:C,GNU>:-mstringop-strategy=libcall>)
set(host_loop_options
  # On Intel processors from Skylake to Comet Lake, a jump across a 32-byte line slows its loop.
  $<$<COMPILE_LANG_AND_ID:C,GNU>:-Wa,-mbranches-within-32B-boundaries>
  $<$<COMPILE_LANG_AND_ID:C,Clang>:-mbranches-within-32B-boundaries>)
