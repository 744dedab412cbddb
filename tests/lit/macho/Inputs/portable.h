/* The C library, for programs that are built both for this system and for macOS and must then print
 * the same. There is no SDK to build against, so the parts of macOS that they use are declared here
 * as its ABI has them. Define HAVE_MACOS_SDK to use real headers instead. */
#if !defined(__APPLE__) || defined(HAVE_MACOS_SDK)
#define _GNU_SOURCE
#include <assert.h>
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <langinfo.h>
#include <libgen.h>
#include <locale.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#ifndef __APPLE__
#define PTHREAD_RECURSIVE_MUTEX_INITIALIZER PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP
#define st_mtimespec st_mtim
#endif
#else
#include "macos.inc"
#endif

#define SHOW(expression) printf("%s = %ld\n", #expression, (long)(expression))
