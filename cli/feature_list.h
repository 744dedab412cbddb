/* Every feature of the command, in the order in which their hooks run and --help lists them.
 * FEATURE(x) stands for a `const struct feature x_feature`, which any file in cli/ may define.
 * This file has no include guard: its includer defines FEATURE. */
FEATURE(restart)
FEATURE(inputs)
FEATURE(runtimes)
FEATURE(linking)
FEATURE(exec_stack)
FEATURE(watch)
FEATURE(bpf)
FEATURE(tools)
FEATURE(crash)
FEATURE(image)
FEATURE(map)
FEATURE(stats)
FEATURE(check)
FEATURE(dump)
FEATURE(why)
FEATURE(help)
