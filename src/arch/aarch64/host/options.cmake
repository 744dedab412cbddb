set(host_protection_options -mbranch-protection=standard)
set(host_tuning_options "")
