/* What the parts of the stand-in for libcuda and libamdhip64 share. One lock
 * guards all state; a stream's thread drops it only to run a command. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "abi.h"

enum {
	OK = 0, BAD_VALUE = 1, NO_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, BAD_DEVICE = 101,
	BAD_IMAGE = 200, BAD_CONTEXT = 201, BAD_PTX = 218, SYSTEM_ERROR = 304, BAD_HANDLE = 400,
	NOT_FOUND = 500, NOT_READY = 600, BAD_ADDRESS = 700, ALREADY_REGISTERED = 712,
	TOO_MANY_BLOCKS = 720, NOT_SUPPORTED = 801, BAD_CLUSTER = 912, UNKNOWN = 999,
};

enum { GPUS = 2, MAX_THREADS = 1024, MAX_SHARED = 48 << 10, MAX_SHARED_OPT_IN = 96 << 10, MAX_PARAMS = 64 };
enum { WARP = HIP ? 64 : 32, MULTIPROCESSORS = 4, RESIDENT_THREADS = 2048, PORTABLE_CLUSTER = 8, MAX_CLUSTER = 16 };
#define TOTAL_MEMORY ((size_t)2 << 30)

struct gpu {
	int users;
	int lost; /* the sticky error */
	size_t used;
};

extern struct gpu gpus[GPUS];
extern pthread_mutex_t lock;
extern bool initialized;
extern __thread int current; /* this thread's GPU, or -1 */

/* calls.c */

enum rule { NO_CONTEXT = 1, POLL = 2, RELEASE = 4 };

struct call {
	int refused; /* return this at once */
	int result;  /* a release returns this after it has done its work */
};

struct call enter(const char *name, int rules);
void leave(struct call *);
int violation(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define ENTER(rules) \
	struct call call __attribute__((cleanup(leave))) = enter(__func__, rules); \
	if (call.refused) return call.refused
/* A library other than the driver has one status for all of the driver's errors. */
#define ENTER_LIBRARY(rules, failed) \
	struct call call __attribute__((cleanup(leave))) = enter(__func__, rules); \
	if (call.refused) return call.refused == BAD_ADDRESS ? failed : call.refused
#define REQUIRE(condition) \
	if (!(condition)) return violation("needs %s", #condition)

enum kind {
	MAPPING, ALLOCATION, EXTERNAL_VIEW, HOST_ALLOCATION, REGISTRATION, VARIABLE, /* what a device can reach */
	RESERVATION, PHYSICAL, EXTERNAL, STREAM, EVENT, MODULE, FUNCTION, SEMAPHORE, GRAPH, EXEC, BLAS, FFT_PLAN, KINDS,
};

struct object {
	enum kind kind;
	int gpu;
	uintptr_t handle;
	struct object *prev, *next;
};

extern struct object *live[KINDS];

void *create(enum kind, size_t size);
void *find(enum kind, uintptr_t handle);
void destroy(void *object);
void report_leaks(int gpu);

#define FIND(type, name, kind, handle) \
	struct type *name = find(kind, (uintptr_t)(handle)); \
	if (!name) return BAD_HANDLE
#define EACH(type, name, kind) \
	for (struct type *name = (void *)live[kind]; name; name = (void *)name->o.next)

/* memory.c */

struct region {
	struct object o;
	char *base;
	size_t size;
	int protection;
	void *source; /* the object or the host pages behind it */
};

struct region *add_region(enum kind, void *base, size_t size, int protection, void *source);
struct region *region_at(enum kind, uintptr_t base);
bool reachable(uintptr_t address, size_t size, int protection);
int new_backing(size_t size, int *fd);
bool named(int fd, const char *name);
size_t backing_size(int fd);

/* stream.c */

/* How blocks are launched. Kernels see it as standin_grouping. */
struct grouping { unsigned cooperative, cluster[3]; };

struct function;
struct stream;

struct command {
	struct command *next;
	uint64_t serial;
	size_t words; /* of args */
	void (*run)(struct command *);
	bool locked; /* run with the lock held, as one step with leaving the queue */
	void *dst, *src;
	uint64_t size, value;
	struct function *function;
	unsigned grid[6];
	unsigned shared;
	struct grouping grouping;
	_Alignas(16) uint64_t args[];
};

struct command *new_command(void (*run)(struct command *), size_t args);
int enqueue(Stream, struct command *);
int copy_command(struct command **, uintptr_t dst, uintptr_t src, size_t size);
int fill_command(struct command **, uintptr_t dst, unsigned char value, size_t size);
int redirect(Stream, uintptr_t *graph);
uint64_t last_serial(void);
bool finished(Stream, uint64_t serial);
void wait_for_device(void);
void wait_for_stream(int gpu, Stream, uint64_t serial);

/* region.c */

#if !HIP
int region_command(struct command **, const CopyNode *);
#endif

/* module.c */

struct function {
	struct object o;
	struct module *module;
	void (*run)(const unsigned grid[6], const struct grouping *, void **params);
	const unsigned *sizes;   /* of the parameters, then 0 */
	const unsigned *cluster; /* that the code fixes, or zeros */
	unsigned max_shared, max_cluster;
	bool built_in; /* the plugin's copying kernel, which never waits */
};

/* launch.c */

int launch_command(struct command **, Function, const unsigned grid[6], unsigned shared, void **params);
int check_grouping(const struct command *);
#if !HIP
int set_attribute(struct grouping *, AttributeID, const AttributeValue *);
#endif

/* graph.c */

bool in_a_graph(struct function *);
int capture(uintptr_t graph, struct command *);
