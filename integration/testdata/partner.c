/* A program with no gpuhost in it, on the CUDA driver API and device 0.
 * Descriptor 3 is a socket that carries the memory's descriptor.
 *
 *   import virtual|external ALLOCATION OFFSET SIZE DEDICATED
 *       receives memory, prints the range, and adds 1 to each of its bytes
 *   export SIZE
 *       allocates, stores its input, sends the memory with the device's UUID,
 *       waits for the socket's end, and prints the memory
 *   start ptx|source CODE
 *       prints the microseconds from loading the driver to the end of one kernel
 *   fault sync|query PTX
 *       launches a kernel on a bad address, and prints the microseconds until the
 *       driver tells a caller that waits, or one that polls
 *   start vulkan
 *       prints the microseconds from loading Vulkan to having a device with one queue
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { SOCKET = 3, PINNED = 1, ON_DEVICE = 1, POSIX_FD = 1, OPAQUE_FD = 1, READ_WRITE = 3, NON_BLOCKING = 1, DEVICE_MAP = 2 };

typedef unsigned long long u64;
struct location { int type, id; };
struct properties { int type, handle_types; struct location location; u64 unused[2]; };
struct access { struct location location; int flags; };
struct external_memory { int type; union { int fd; void *unused[2]; } handle; u64 size; unsigned flags, reserved[16]; };
struct external_buffer { u64 offset, size; unsigned flags, reserved[16]; };

#define DRIVER(X) \
	X(cuInit, unsigned) \
	X(cuDeviceGet, int *, int) \
	X(cuDeviceGetUuid_v2, void *, int) \
	X(cuDevicePrimaryCtxRetain, void **, int) \
	X(cuCtxSetCurrent, void *) \
	X(cuStreamCreateWithPriority, void **, unsigned, int) \
	X(cuStreamSynchronize, void *) \
	X(cuStreamQuery, void *) \
	X(cuMemAlloc_v2, u64 *, size_t) \
	X(cuMemHostAlloc, void **, size_t, unsigned) \
	X(cuMemcpyAsync, u64, u64, size_t, void *) \
	X(cuMemCreate, u64 *, size_t, const struct properties *, u64) \
	X(cuMemExportToShareableHandle, void *, u64, int, u64) \
	X(cuMemImportFromShareableHandle, u64 *, void *, int) \
	X(cuMemAddressReserve, u64 *, size_t, size_t, u64, u64) \
	X(cuMemMap, u64, size_t, size_t, u64, u64) \
	X(cuMemSetAccess, u64, size_t, const struct access *, size_t) \
	X(cuImportExternalMemory, void **, const struct external_memory *) \
	X(cuExternalMemoryGetMappedBuffer, u64 *, void *, const struct external_buffer *) \
	X(cuModuleLoadDataEx, void **, const void *, unsigned, void *, void *) \
	X(cuModuleGetFunction, void **, void *, const char *) \
	X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **)

#define COMPILER(X) \
	X(nvrtcCreateProgram, void **, const char *, const char *, int, void *, void *) \
	X(nvrtcCompileProgram, void *, int, void *) \
	X(nvrtcGetCUBINSize, void *, size_t *) \
	X(nvrtcGetCUBIN, void *, char *)

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
#define LOAD(name, ...) REQUIRE((name = (int (*)(__VA_ARGS__))dlsym(library, #name)));
#define REQUIRE(holds) ((holds) ? (void)0 : die(#holds, 0))
#define CALL(call) do { int result = (call); if (result) die(#call, result); } while (0)

DRIVER(DECLARE)
COMPILER(DECLARE)

static int device;
static void *stream;

static void die(const char *what, int result)
{
	const char *loader = dlerror();
	fprintf(stderr, "partner: %s gave %d %s\n", what, result, loader ? loader : "");
	exit(1);
}

static void *open_library(const char *variable, const char *name)
{
	const char *path = getenv(variable);
	void *library = dlopen(path && *path ? path : name, RTLD_NOW);
	REQUIRE(library);
	return library;
}

static void start_driver(void)
{
	void *library = open_library("GPUHOST_CUDA_LIBRARY", "libcuda.so.1"), *context;
	DRIVER(LOAD)
	CALL(cuInit(0));
	CALL(cuDeviceGet(&device, 0));
	CALL(cuDevicePrimaryCtxRetain(&context, device));
	CALL(cuCtxSetCurrent(context));
	CALL(cuStreamCreateWithPriority(&stream, NON_BLOCKING, 0));
}

static void copy(u64 dst, u64 src, size_t size)
{
	CALL(cuMemcpyAsync(dst, src, size, stream));
	CALL(cuStreamSynchronize(stream));
}

static unsigned char *pinned(size_t size)
{
	void *bytes;
	CALL(cuMemHostAlloc(&bytes, size, DEVICE_MAP));
	return bytes;
}

static unsigned char *print(u64 address, size_t size)
{
	unsigned char *bytes = pinned(size);
	copy((uintptr_t)bytes, address, size);
	REQUIRE(fwrite(bytes, 1, size, stdout) == size);
	return bytes;
}

static u64 map(u64 physical, size_t size)
{
	u64 address;
	struct access access = {{ON_DEVICE, device}, READ_WRITE};
	CALL(cuMemAddressReserve(&address, size, 0, 0, 0));
	CALL(cuMemMap(address, size, 0, physical, 0));
	CALL(cuMemSetAccess(address, size, &access, 1));
	return address;
}

/* Sends fd with a UUID, or receives a descriptor if fd is negative. */
static int pass(int fd, char uuid[16])
{
	union { struct cmsghdr header; char room[CMSG_SPACE(sizeof fd)]; } control = {
		{.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
	struct iovec data = {uuid, 16};
	struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
	memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
	REQUIRE((fd < 0 ? recvmsg(SOCKET, &message, 0) : sendmsg(SOCKET, &message, 0)) == 16);
	memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
	REQUIRE(fd >= 0);
	return fd;
}

static void import(const char *how, size_t allocation, size_t offset, size_t size, unsigned dedicated)
{
	char theirs[16], ours[16];
	int fd = pass(-1, theirs);
	start_driver();
	CALL(cuDeviceGetUuid_v2(ours, device));
	REQUIRE(memcmp(ours, theirs, sizeof ours) == 0);

	u64 address, physical;
	if (!strcmp(how, "virtual")) {
		CALL(cuMemImportFromShareableHandle(&physical, (void *)(intptr_t)fd, POSIX_FD));
		address = map(physical, allocation);
	} else {
		void *memory;
		struct external_memory handle = {.type = OPAQUE_FD, .handle.fd = fd, .size = allocation, .flags = dedicated};
		struct external_buffer range = {.size = allocation};
		CALL(cuImportExternalMemory(&memory, &handle));
		CALL(cuExternalMemoryGetMappedBuffer(&address, memory, &range));
	}
	unsigned char *bytes = print(address + offset, size);
	for (size_t i = 0; i < size; i++) bytes[i]++;
	copy(address + offset, (uintptr_t)bytes, size);
}

static void export(size_t size)
{
	start_driver();
	u64 physical;
	struct properties properties = {.type = PINNED, .handle_types = POSIX_FD, .location = {ON_DEVICE, device}};
	CALL(cuMemCreate(&physical, size, &properties, 0));
	u64 address = map(physical, size);
	unsigned char *bytes = pinned(size);
	REQUIRE(fread(bytes, 1, size, stdin) == size);
	copy(address, (uintptr_t)bytes, size);

	int fd;
	char uuid[16];
	CALL(cuMemExportToShareableHandle(&fd, physical, POSIX_FD, 0));
	CALL(cuDeviceGetUuid_v2(uuid, device));
	pass(fd, uuid);
	REQUIRE(read(SOCKET, uuid, 1) == 0);
	print(address, size);
}

static const char *compile(const char *source)
{
	void *library = open_library("GPUHOST_NVRTC_LIBRARY", "libnvrtc.so"), *program;
	COMPILER(LOAD)
	size_t size;
	CALL(nvrtcCreateProgram(&program, source, "affine.cu", 0, NULL, NULL));
	CALL(nvrtcCompileProgram(program, 0, NULL));
	CALL(nvrtcGetCUBINSize(program, &size));
	char *image = malloc(size);
	CALL(nvrtcGetCUBIN(program, image));
	return image;
}

static long microseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void start(const char *image)
{
	long begin = microseconds();
	start_driver();
	void *module, *function;
	u64 word;
	unsigned a = 0, b = 42, n = 1;
	CALL(cuModuleLoadDataEx(&module, image, 0, NULL, NULL));
	CALL(cuModuleGetFunction(&function, module, "affine"));
	CALL(cuMemAlloc_v2(&word, sizeof b));
	CALL(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&word, &a, &b, &n}, NULL));
	CALL(cuStreamSynchronize(stream));
	printf("%ld", microseconds() - begin);

	unsigned char *result = pinned(sizeof b);
	copy((uintptr_t)result, word, sizeof b);
	REQUIRE(memcmp(result, &b, sizeof b) == 0);
}

static void fault(const char *how, const char *image)
{
	enum { NOT_READY = 600, ILLEGAL_ADDRESS = 700 };
	start_driver();
	void *module, *function;
	u64 address = 16;
	unsigned n = 1;
	CALL(cuModuleLoadDataEx(&module, image, 0, NULL, NULL));
	CALL(cuModuleGetFunction(&function, module, "affine"));
	long begin = microseconds();
	CALL(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&address, &n, &n, &n}, NULL));
	int result = strcmp(how, "query") ? cuStreamSynchronize(stream) : NOT_READY;
	while (result == NOT_READY) result = cuStreamQuery(stream);
	printf("%ld", microseconds() - begin);
	if (result != ILLEGAL_ADDRESS) die("the wait", result);
}

/* The structures are Vulkan's, whose headers a GPU machine may lack. */
static void start_vulkan(void)
{
	long begin = microseconds();
	void *library = open_library("GPUHOST_VULKAN_LIBRARY", "libvulkan.so.1"), *instance, *physical, *opened;
	int (*create_instance)(void *, void *, void **) = dlsym(library, "vkCreateInstance");
	int (*list_devices)(void *, unsigned *, void **) = dlsym(library, "vkEnumeratePhysicalDevices");
	int (*create_device)(void *, void *, void *, void **) = dlsym(library, "vkCreateDevice");
	struct { int type; void *next, *rest[6]; } instance_info = {1};
	struct { int type; void *next; unsigned flags, family, count; float *priorities; } queue = {2, NULL, 0, 0, 1, &(float){1}};
	struct { int type; void *next; unsigned flags, count; void *queues, *rest[5]; } device_info = {3, NULL, 0, 1, &queue};
	unsigned count = 1;
	CALL(create_instance(&instance_info, NULL, &instance));
	REQUIRE(list_devices(instance, &count, &physical) >= 0 && count == 1);
	CALL(create_device(physical, &device_info, NULL, &opened));
	printf("%ld", microseconds() - begin);
}

int main(int argc, char **argv)
{
	if (argc == 7 && !strcmp(argv[1], "import"))
		import(argv[2], atoll(argv[3]), atoll(argv[4]), atoll(argv[5]), !strcmp(argv[6], "true"));
	else if (argc == 3 && !strcmp(argv[1], "export"))
		export(atoll(argv[2]));
	else if (argc == 4 && !strcmp(argv[1], "start"))
		start(strcmp(argv[2], "ptx") ? compile(argv[3]) : argv[3]);
	else if (argc == 4 && !strcmp(argv[1], "fault"))
		fault(argv[2], argv[3]);
	else if (argc == 3 && !strcmp(argv[1], "start") && !strcmp(argv[2], "vulkan"))
		start_vulkan();
	else
		die("the command line", argc);
	return fflush(stdout) != 0;
}
