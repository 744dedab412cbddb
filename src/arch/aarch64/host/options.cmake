set(host_protection_options -mbranch-protection=standard)
set(host_copy_options "")
set(host_loop_options "")
