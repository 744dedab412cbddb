#include <stddef.h>

typedef struct FILE FILE;
typedef long long off_t, fpos_t;
typedef long time_t;
extern FILE *__stdinp, *__stdoutp, *__stderrp;
#define stdout __stdoutp
#define stderr __stderrp
enum { EOF = -1, BUFSIZ = 1024, SEEK_SET = 0, SEEK_END = 2, SEEK_DATA = 4 };
FILE *fopen(const char *, const char *) __asm__("_fopen$DARWIN_EXTSN");
int printf(const char *, ...), fprintf(FILE *, const char *, ...), puts(const char *);
int snprintf(char *, size_t, const char *, ...), sscanf(const char *, const char *, ...);
int fputs(const char *, FILE *) __asm__("_fputs$UNIX2003");
int fclose(FILE *), fflush(FILE *), fgetc(FILE *);
int fgetpos(FILE *, fpos_t *), fsetpos(FILE *, const fpos_t *);
void setbuf(FILE *, char *), perror(const char *);

int *__error(void);
#define errno (*__error())
enum { ENOENT = 2, EDEADLK = 11, EBUSY = 16, EEXIST = 17, ERANGE = 34, EAGAIN = 35, ETIMEDOUT = 60,
       ELOOP = 62, ENAMETOOLONG = 63, ENOTEMPTY = 66 };
char *strerror(int), *getenv(const char *), *basename(char *), *dirname(char *);
int strerror_r(int, char *, size_t), strcmp(const char *, const char *), system(const char *);
void *memset(void *, int, size_t), *memchr(const void *, int, size_t);
long strtol(const char *, char **, int);
size_t strlen(const char *);
void qsort(void *, size_t, size_t, int (*)(const void *, const void *));
char *realpath(const char *, char *) __asm__("_realpath$DARWIN_EXTSN");
void __assert_rtn(const char *, const char *, int, const char *);
#define assert(e) ((e) ? (void)0 : __assert_rtn(__func__, __FILE__, __LINE__, #e))

enum { O_RDONLY, O_WRONLY, O_RDWR, O_NONBLOCK = 4, O_APPEND = 8, O_CREAT = 0x200, O_TRUNC = 0x400,
       O_EXCL = 0x800, O_CLOEXEC = 0x1000000, AT_FDCWD = -2, AT_SYMLINK_NOFOLLOW = 0x20,
       AT_REMOVEDIR = 0x80, F_GETFD = 1, F_GETFL = 3, F_SETFL, F_GETLK = 7, F_SETLK, F_UNLCK = 2,
       F_WRLCK, FD_CLOEXEC = 1, _SC_PAGESIZE = 29 };
struct flock { off_t l_start, l_len; int l_pid; short l_type, l_whence; };
int open(const char *, int, ...), fcntl(int, int, ...), close(int), pipe(int[2]);
int mkdir(const char *, unsigned short), rmdir(const char *), symlink(const char *, const char *);
int unlink(const char *), unlinkat(int, const char *, int), fork(void), waitpid(int, int *, int);
long read(int, void *, size_t), write(int, const void *, size_t), sysconf(int);
off_t lseek(int, off_t, int);
void _exit(int);
#define WTERMSIG(status) ((status) & 0177)

struct timespec { time_t tv_sec; long tv_nsec; };
struct timeval { time_t tv_sec; int tv_usec; };
struct stat {
  int st_dev; unsigned short st_mode, st_nlink; unsigned long long st_ino; int ids[3];
  struct timespec st_atimespec, st_mtimespec, others[2]; off_t st_size; char rest[40];
};
#ifdef __x86_64__
#define INODE64(name) __asm__("_" #name "$INODE64")
#else
#define INODE64(name)
#endif
int stat(const char *, struct stat *) INODE64(stat);
int fstat(int, struct stat *) INODE64(fstat);
int fstatat(int, const char *, struct stat *, int) INODE64(fstatat);
int utimes(const char *, const struct timeval *), clock_gettime(int, struct timespec *);
int select(int, void *, void *, void *, struct timeval *) __asm__("_select$1050");
enum { CLOCK_REALTIME, CLOCK_MONOTONIC = 6, POLLIN = 1, DT_REG = 8 };
struct pollfd { int fd; short events, revents; };
int poll(struct pollfd *, unsigned, int);
time_t time(time_t *);
struct tm *gmtime(const time_t *);
size_t strftime(char *, size_t, const char *, const struct tm *);

typedef struct DIR DIR;
struct dirent { unsigned long long d_ino, d_seekoff; short lengths[2]; char d_type, d_name[1024]; };
DIR *opendir(const char *) INODE64(opendir);
struct dirent *readdir(DIR *) INODE64(readdir);
int closedir(DIR *);

enum { PROT_READ = 1, PROT_WRITE, MAP_SHARED = 1, MAP_PRIVATE, MAP_ANON = 0x1000, MS_SYNC = 0x10 };
void *mmap(void *, size_t, int, int, int, off_t);
int msync(void *, size_t, int), munmap(void *, size_t);

extern struct { char head[60]; unsigned types[256]; } _DefaultRuneLocale;
int __maskrune(int, unsigned long), __tolower(int), __toupper(int);
#define RUNE_IS(c, mask) \
  !!((c) & ~0x7f ? __maskrune(c, mask) : _DefaultRuneLocale.types[c] & (mask))
#define isalpha(c) RUNE_IS(c, 0x100)
#define iscntrl(c) RUNE_IS(c, 0x200)
#define isdigit(c) RUNE_IS(c, 0x400)
#define isgraph(c) RUNE_IS(c, 0x800)
#define islower(c) RUNE_IS(c, 0x1000)
#define ispunct(c) RUNE_IS(c, 0x2000)
#define isspace(c) RUNE_IS(c, 0x4000)
#define isupper(c) RUNE_IS(c, 0x8000)
#define isxdigit(c) RUNE_IS(c, 0x10000)
#define isblank(c) RUNE_IS(c, 0x20000)
#define isprint(c) RUNE_IS(c, 0x40000)
#define tolower __tolower
#define toupper __toupper
enum { LC_ALL, LC_CTYPE = 2, LC_NUMERIC = 4, CODESET = 0, PM_STR = 6, DAY_7 = 13, ABDAY_1, MON_1 = 21,
       ABMON_12 = 44, RADIXCHAR = 50, NOEXPR = 53 };
char *setlocale(int, const char *), *nl_langinfo(int);
struct lconv { char *decimal_point; } *localeconv(void);

double sin(double), cos(double), pow(double, double);
float sinf(float), cosf(float);
int __fpclassifyd(double);
#define fpclassify __fpclassifyd
enum { FP_NAN = 1, FP_INFINITE, FP_ZERO, FP_NORMAL, FP_SUBNORMAL };

#ifdef __x86_64__
typedef int jmp_buf[37], sigjmp_buf[38];
#else
typedef int jmp_buf[48], sigjmp_buf[49];
#endif
int setjmp(jmp_buf), sigsetjmp(sigjmp_buf, int);
void longjmp(jmp_buf, int), siglongjmp(sigjmp_buf, int);
typedef unsigned sigset_t;
struct sigaction { void (*sa_handler)(int); sigset_t sa_mask; int sa_flags; };
enum { SIGUSR1 = 30, SIGUSR2, SIG_BLOCK = 1, SIG_UNBLOCK };
void (*signal(int, void (*)(int)))(int);
int raise(int), sigaction(int, const struct sigaction *, struct sigaction *);
int sigprocmask(int, const sigset_t *, sigset_t *), sigemptyset(sigset_t *);
int sigaddset(sigset_t *, int), sigismember(const sigset_t *, int);

#define OPAQUE(bytes) struct { long signature; char opaque[bytes]; }
typedef OPAQUE(56) pthread_mutex_t;
typedef OPAQUE(40) pthread_cond_t;
typedef OPAQUE(192) pthread_rwlock_t;
typedef OPAQUE(8) pthread_once_t, pthread_mutexattr_t;
typedef struct thread *pthread_t;
typedef unsigned long pthread_key_t;
#define PTHREAD_MUTEX_INITIALIZER {0x32aaaba7}
#define PTHREAD_RECURSIVE_MUTEX_INITIALIZER {0x32aaaba2}
#define PTHREAD_COND_INITIALIZER {0x3cb0b1bb}
#define PTHREAD_RWLOCK_INITIALIZER {0x2da8b3b4}
#define PTHREAD_ONCE_INIT {0x30b1bcba}
enum { PTHREAD_MUTEX_ERRORCHECK = 1 };
int pthread_create(pthread_t *, const void *, void *(*)(void *), void *);
int pthread_join(pthread_t, void **), pthread_once(pthread_once_t *, void (*)(void));
int pthread_mutexattr_init(void *), pthread_mutexattr_settype(void *, int);
int pthread_mutex_init(void *, void *), pthread_mutex_lock(void *), pthread_mutex_trylock(void *);
int pthread_mutex_unlock(void *), pthread_cond_wait(void *, void *), pthread_cond_broadcast(void *);
int pthread_cond_timedwait(void *, void *, const struct timespec *), pthread_cond_destroy(void *);
int pthread_rwlock_rdlock(void *), pthread_rwlock_trywrlock(void *), pthread_rwlock_unlock(void *);
int pthread_key_create(pthread_key_t *, void (*)(void *));
int pthread_setspecific(pthread_key_t, const void *);
void *pthread_getspecific(pthread_key_t);
