/*
 * The early feeder: the kernel starts it in place of the initramfs's init, through rdinit=.
 *
 * It loads the watchdog's driver, leaves a child to feed the timer, and starts the real init.
 * The child stops feeding at a deadline, so a boot that hangs is still reset. The guard kills it.
 *
 * It uses no C library, since distributions install no static one by default. feeder.py puts
 * these files into DIR for it:
 *
 *   init        the path of the real init
 *   identity    the watchdog's, as sysfs gives it
 *   timeout     in seconds
 *   deadline    in seconds since boot
 *   N.ko, N.options  the modules in the order of loading, from 0 to 9
 */
#include <asm/signal.h>
#include <asm/unistd.h>
#include <linux/fcntl.h>
#include <linux/prctl.h>
#include <linux/time.h>
#include <linux/watchdog.h>

#define DIR "/autoosd/"
#define MNT_DETACH 2
#define TEXT_SIZE 256

/* Returns a negative errno on failure. */
static long sys(long number, long a, long b, long c, long d, long e)
{
#if defined(__x86_64__)
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8)
			 : "rcx", "r11", "memory");
	return number;
#elif defined(__aarch64__)
	register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b,
		      x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e;

	__asm__ volatile("svc 0"
			 : "+r"(x0)
			 : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4)
			 : "memory");
	return x0;
#elif defined(__riscv)
	register long a7 __asm__("a7") = number, a0 __asm__("a0") = a, a1 __asm__("a1") = b,
		      a2 __asm__("a2") = c, a3 __asm__("a3") = d, a4 __asm__("a4") = e;

	__asm__ volatile("ecall"
			 : "+r"(a0)
			 : "r"(a7), "r"(a1), "r"(a2), "r"(a3), "r"(a4)
			 : "memory");
	return a0;
#endif
}

/* The kernel jumps here with argc, argv and the environment on the stack. */
#if defined(__x86_64__)
__asm__(".text\n.globl _start\n_start: mov %rsp, %rdi\ncall start");
#elif defined(__aarch64__)
__asm__(".text\n.globl _start\n_start: mov x0, sp\nbl start");
#elif defined(__riscv)
__asm__(".text\n.globl _start\n_start:\n.option push\n.option norelax\n"
	"lla gp, __global_pointer$\n.option pop\nmv a0, sp\ncall start");
#endif

static long open_at(long dir, const char *path, long flags)
{
	return sys(__NR_openat, dir, (long)path, flags | O_CLOEXEC, 0, 0);
}

static void close_fd(long fd)
{
	sys(__NR_close, fd, 0, 0, 0, 0);
}

/* Reads a file's first line. It is empty if the file cannot be read. */
static void read_line(long dir, const char *path, char text[TEXT_SIZE])
{
	long fd = open_at(dir, path, O_RDONLY);
	long length = sys(__NR_read, fd, (long)text, TEXT_SIZE - 1, 0, 0);
	long end = 0;

	while (end < length && text[end] != '\n')
		end++;
	text[end] = '\0';
	close_fd(fd);
}

static int read_number(const char *path)
{
	char text[TEXT_SIZE];
	int number = 0;

	read_line(AT_FDCWD, path, text);
	for (const char *digit = text; *digit; digit++)
		number = 10 * number + *digit - '0';
	return number;
}

static int is_equal(const char *one, const char *other)
{
	while (*one && *one == *other) {
		one++;
		other++;
	}
	return *one == *other;
}

static long uptime(void)
{
	struct __kernel_timespec now = { 0 };

	sys(__NR_clock_gettime, CLOCK_MONOTONIC, (long)&now, 0, 0, 0);
	return now.tv_sec;
}

static void sleep_ms(long ms)
{
	struct __kernel_timespec time = { ms / 1000, ms % 1000 * 1000000 };

	sys(__NR_nanosleep, (long)&time, 0, 0, 0, 0);
}

/* Returns the root of a file system, and leaves no mount for the real init to find. */
static long open_file_system(const char *type)
{
	long root;

	sys(__NR_mount, (long)type, (long)DIR "mnt", (long)type, 0, 0);
	root = open_at(AT_FDCWD, DIR "mnt", O_RDONLY | O_DIRECTORY);
	sys(__NR_umount2, (long)DIR "mnt", MNT_DETACH, 0, 0, 0);
	return root;
}

static void load_modules(void)
{
	static char module[] = DIR "0.ko", options_file[] = DIR "0.options";
	char options[TEXT_SIZE];

	for (char digit = '0'; digit <= '9'; digit++) {
		long fd;

		module[sizeof(DIR) - 1] = options_file[sizeof(DIR) - 1] = digit;
		fd = open_at(AT_FDCWD, module, O_RDONLY);
		if (fd < 0)
			return;
		read_line(AT_FDCWD, options_file, options);
		sys(__NR_finit_module, fd, (long)options, 0, 0, 0);
		close_fd(fd);
	}
}

/* Opens only the watchdog with this identity, since opening one starts it. */
static long open_watchdog(long sysfs, long devtmpfs, const char *identity)
{
	static char attribute[] = "class/watchdog/watchdog0/identity", node[] = "watchdog0";
	char found[TEXT_SIZE];

	for (char digit = '0'; digit <= '9'; digit++) {
		attribute[sizeof("class/watchdog/watchdog") - 1] = digit;
		node[sizeof("watchdog") - 1] = digit;
		read_line(sysfs, attribute, found);
		if (is_equal(found, identity))
			return open_at(devtmpfs, node, O_WRONLY);
	}
	return -1;
}

static void feed(long sysfs, long devtmpfs, const char *identity, int timeout, int deadline)
{
	long watchdog;

	/* The driver may be waiting for a parent that udev has yet to load. */
	while ((watchdog = open_watchdog(sysfs, devtmpfs, identity)) < 0) {
		if (uptime() >= deadline)
			sys(__NR_exit, 1, 0, 0, 0, 0);
		sleep_ms(100);
	}
	sys(__NR_ioctl, watchdog, WDIOC_SETTIMEOUT, (long)&timeout, 0, 0);
	while (uptime() < deadline) {
		sys(__NR_write, watchdog, (long)"", 1, 0, 0);
		sleep_ms(1000);
	}
	/* Some drivers stop the timer at any close. */
	for (;;)
		sleep_ms(60000);
}

void start(long *stack)
{
	char **argv = (char **)(stack + 1), **environment = argv + stack[0] + 1;
	char init[TEXT_SIZE], identity[TEXT_SIZE];
	long sysfs = open_file_system("sysfs"), devtmpfs = open_file_system("devtmpfs");
	/* All is read now: the real init deletes these files when it switches root. */
	int timeout = read_number(DIR "timeout"), deadline = read_number(DIR "deadline");

	read_line(AT_FDCWD, DIR "init", init);
	read_line(AT_FDCWD, DIR "identity", identity);
	load_modules();
	if (sys(__NR_clone, SIGCHLD, 0, 0, 0, 0) == 0) {
		/* systemd spares a process with this mark when it leaves the initramfs. */
		argv[0][0] = '@';
		sys(__NR_prctl, PR_SET_NAME, (long)"autoosd-feeder", 0, 0, 0);
		for (int console = 0; console <= 2; console++)
			if (console != sysfs && console != devtmpfs)
				close_fd(console);
		feed(sysfs, devtmpfs, identity, timeout, deadline);
	}
	argv[0] = init;
	sys(__NR_execve, (long)init, (long)argv, (long)environment, 0, 0);
	sys(__NR_exit, 1, 0, 0, 0, 0); /* the kernel panics, and so reboots */
}
