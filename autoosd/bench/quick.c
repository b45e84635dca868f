/*
 * The quick suite: short loops over the kernel's hot paths, and a control that stays out of it.
 *
 * Usage: quick ROUNDS MILLISECONDS DIRECTORY
 * Prints "NAME OPERATIONS_PER_SECOND" for each test in each round.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(ok) do { if (!(ok)) err(1, "%s", #ok); } while (0)
#define FAULTED_PAGES 64

static char buffer[4096];
static int own_pipe[2], to_echo[2], from_echo[2], client, server;

static void control(void)
{
	static volatile uint64_t state = 1;
	uint64_t x = state;

	for (int i = 0; i < 1000; i++) {
		x ^= x << 13;
		x ^= x >> 7;
		x ^= x << 17;
	}
	state = x;
}

static void system_call(void)
{
	syscall(SYS_getppid);
}

static void transfer(int out, int in, ssize_t size)
{
	CHECK(write(out, buffer, size) == size);
	for (ssize_t got; size > 0; size -= got)
		CHECK((got = read(in, buffer, size)) > 0);
}

static void pipe_copy(void)
{
	transfer(own_pipe[1], own_pipe[0], 512);
}

static void context_switch(void)
{
	transfer(to_echo[1], from_echo[0], 1);
}

static void loopback(void)
{
	transfer(client, server, 512);
	transfer(server, client, 512);
}

static void reap(pid_t child)
{
	int status;

	CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void fork_exit(void)
{
	pid_t child = fork();

	if (child == 0)
		_exit(0);
	reap(child);
}

static void fork_exec(void)
{
	pid_t child = fork();

	if (child == 0) {
		execl("/proc/self/exe", "quick", (char *)NULL);
		_exit(1);
	}
	reap(child);
}

static void file(void)
{
	int fd = open("file", O_RDWR | O_CREAT | O_EXCL, 0600);

	CHECK(fd >= 0);
	CHECK(write(fd, buffer, sizeof(buffer)) == sizeof(buffer));
	CHECK(pread(fd, buffer, sizeof(buffer), 0) == sizeof(buffer));
	CHECK(close(fd) == 0 && unlink("file") == 0);
}

static void page_fault(void)
{
	size_t page = getpagesize(), size = FAULTED_PAGES * page;
	char *area = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(area != MAP_FAILED);
	for (size_t at = 0; at < size; at += page)
		((volatile char *)area)[at] = 1;
	CHECK(munmap(area, size) == 0);
}

static const struct test {
	const char *name;
	void (*run)(void);
	int batch; /* runs between looks at the clock, which may itself be a system call */
} tests[] = {
	{ "control", control, 200 },
	{ "syscall", system_call, 2000 },
	{ "pipe", pipe_copy, 200 },
	{ "switch", context_switch, 50 },
	{ "fork", fork_exit, 2 },
	{ "exec", fork_exec, 1 },
	{ "file", file, 20 },
	{ "fault", page_fault, 2 },
	{ "loopback", loopback, 20 },
};

static double now(void)
{
	struct timespec t;

	CHECK(clock_gettime(CLOCK_MONOTONIC, &t) == 0);
	return t.tv_sec + t.tv_nsec / 1e9;
}

/* Where the scheduler happens to put two processes would otherwise decide their score. */
static void stay_on_one_cpu(void)
{
	cpu_set_t cpus;
	int cpu = 0;

	CHECK(sched_getaffinity(0, sizeof(cpus), &cpus) == 0);
	while (!CPU_ISSET(cpu, &cpus))
		cpu++;
	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	CHECK(sched_setaffinity(0, sizeof(cpus), &cpus) == 0);
}

static void start_echo(void)
{
	pid_t child;

	CHECK(pipe2(to_echo, O_CLOEXEC) == 0 && pipe2(from_echo, O_CLOEXEC) == 0);
	CHECK((child = fork()) >= 0);
	if (child == 0) {
		close(to_echo[1]);
		while (read(to_echo[0], buffer, 1) == 1 && write(from_echo[1], buffer, 1) == 1)
			;
		_exit(0);
	}
	close(from_echo[1]);
}

static void connect_loopback(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	socklen_t size = sizeof(address);
	int listener, on = 1;

	address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	CHECK((listener = socket(AF_INET, SOCK_STREAM, 0)) >= 0);
	CHECK(bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 1) == 0);
	CHECK(getsockname(listener, (struct sockaddr *)&address, &size) == 0);
	CHECK((client = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) >= 0);
	CHECK(connect(client, (struct sockaddr *)&address, size) == 0);
	CHECK((server = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0);
	CHECK(setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) == 0);
	CHECK(setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) == 0);
	close(listener);
}

static double rate(const struct test *test, double seconds)
{
	double start = now(), elapsed;
	long runs = 0;

	do {
		for (int i = 0; i < test->batch; i++)
			test->run();
		runs += test->batch;
	} while ((elapsed = now() - start) < seconds);
	return runs / elapsed;
}

int main(int argc, char **argv)
{
	if (argc == 1)
		return 0; /* the child of the exec test */
	if (argc != 4)
		errx(2, "usage: quick ROUNDS MILLISECONDS DIRECTORY");
	CHECK(chdir(argv[3]) == 0);
	stay_on_one_cpu();
	start_echo();
	connect_loopback();
	CHECK(pipe2(own_pipe, O_CLOEXEC) == 0);

	for (int round = atoi(argv[1]); round > 0; round--)
		for (size_t i = 0; i < sizeof(tests) / sizeof(tests[0]); i++)
			printf("%s %.6g\n", tests[i].name, rate(&tests[i], atoi(argv[2]) / 1e3));
	return 0;
}
