/* Virtual memory management: physical allocations, address ranges and mappings. */
#include "standin.h"

#include <fcntl.h>

enum { GRANULE = HIP ? 4096 : 2 << 20, POSIX_FD = 1, ON_DEVICE = 1 };

struct physical {
	struct object o;
	int fd;
	size_t size;
	bool exportable, imported;
};

static int check(const Properties *p)
{
	/* Before 6.2 nothing can be exported, and 5.2 orders the fields differently. 6.2 frees nothing. */
	REQUIRE(!HIP || HIP >= 603);
	REQUIRE(p->type == 1 && p->location.type == ON_DEVICE && p->location.id == current);
	REQUIRE(p->HANDLE_TYPES <= POSIX_FD);
	return OK;
}

Result API(cuMemGetAllocationGranularity, hipMemGetAllocationGranularity)(size_t *size, const Properties *p, Granularity option)
{
	ENTER(0);
	REQUIRE(option <= 1);
	*size = GRANULE;
	return check(p);
}

Result API(cuMemCreate, hipMemCreate)(Physical *handle, size_t size, const Properties *properties, unsigned long long flags)
{
	ENTER(0);
	REQUIRE(size > 0 && size % GRANULE == 0 && flags == 0);
	int fd, code = check(properties) ?: new_backing(size, &fd);
	if (code) return code;
	struct physical *p = create(PHYSICAL, sizeof *p);
	p->fd = fd, p->size = size, p->exportable = properties->HANDLE_TYPES;
	*handle = (Physical)p->o.handle;
	return OK;
}

Result API(cuMemRelease, hipMemRelease)(Physical handle)
{
	ENTER(RELEASE);
	FIND(physical, p, PHYSICAL, handle);
	if (!p->imported) gpus[current].used -= p->size;
	close(p->fd);
	destroy(p);
	return call.result;
}

Result API(cuMemExportToShareableHandle, hipMemExportToShareableHandle)(void *out, Physical handle, HandleType type, unsigned long long flags)
{
	ENTER(0);
	FIND(physical, p, PHYSICAL, handle);
	REQUIRE(p->exportable && (int)type == POSIX_FD && flags == 0);
	*(int *)out = dup(p->fd);
	return *(int *)out < 0 ? SYSTEM_ERROR : OK;
}

#if !HIP
/* The descriptor stays the caller's. */
Result cuMemImportFromShareableHandle(Physical *handle, void *descriptor, HandleType type)
{
	ENTER(0);
	REQUIRE((int)type == POSIX_FD);
	size_t size = backing_size((intptr_t)descriptor);
	if (!size) return UNKNOWN;
	int fd = fcntl((intptr_t)descriptor, F_DUPFD_CLOEXEC, 0);
	if (fd < 0) return SYSTEM_ERROR;
	struct physical *p = create(PHYSICAL, sizeof *p);
	p->fd = fd, p->size = size, p->imported = true;
	*handle = p->o.handle;
	return OK;
}
#endif

static void *reserve(void *address, size_t size, int flags)
{
	return mmap(address, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}

static void *reserve_aligned(void *hint, size_t size)
{
	char *base = reserve(hint, size, 0);
	if (base == MAP_FAILED || (uintptr_t)base % GRANULE == 0) return base;
	munmap(base, size);
	if ((base = reserve(NULL, size + GRANULE, 0)) == MAP_FAILED) return base;
	size_t head = -(uintptr_t)base % GRANULE;
	munmap(base, head);
	munmap(base + head + size, GRANULE - head);
	return base + head;
}

Result API(cuMemAddressReserve, hipMemAddressReserve)(Pointer *pointer, size_t size, size_t alignment, Pointer hint, unsigned long long flags)
{
	ENTER(0);
	REQUIRE(size > 0 && size % GRANULE == 0 && (uintptr_t)hint % GRANULE == 0 && alignment <= GRANULE && flags == 0);
	void *base = reserve_aligned((void *)hint, size);
	if (base == MAP_FAILED) return NO_MEMORY;
	*pointer = (Pointer)add_region(RESERVATION, base, size, PROT_NONE, NULL)->base;
	return OK;
}

Result API(cuMemAddressFree, hipMemAddressFree)(Pointer pointer, size_t size)
{
	ENTER(RELEASE);
	struct region *range = region_at(RESERVATION, (uintptr_t)pointer);
	REQUIRE(range && range->size == size && !region_at(MAPPING, (uintptr_t)pointer));
	munmap(range->base, size);
	destroy(range);
	return call.result;
}

Result API(cuMemMap, hipMemMap)(Pointer pointer, size_t size, size_t offset, Physical handle, unsigned long long flags)
{
	ENTER(HIP ? RELEASE : 0);
	if (call.result) return OK; /* HIP keeps a failure to itself. */
	FIND(physical, p, PHYSICAL, handle);
	struct region *range = region_at(RESERVATION, (uintptr_t)pointer);
	REQUIRE(range && size <= range->size && !region_at(MAPPING, (uintptr_t)pointer) && offset == 0 && flags == 0);
	if (size != p->size) return NOT_SUPPORTED;
	if (mmap(range->base, size, PROT_NONE, MAP_SHARED | MAP_FIXED, p->fd, 0) == MAP_FAILED) return NO_MEMORY;
	add_region(MAPPING, range->base, size, PROT_NONE, NULL);
	return OK;
}

#if HIP
Result hipMemGetAddressRange(Pointer *base, size_t *size, Pointer pointer)
{
	ENTER(0);
	struct region *r = region_at(MAPPING, (uintptr_t)pointer);
	if (!r) return NOT_FOUND;
	*base = r->base, *size = r->size;
	return OK;
}
#endif

/* In CUDA this waits for nothing: work that still uses the range faults. */
Result API(cuMemUnmap, hipMemUnmap)(Pointer pointer, size_t size)
{
	ENTER(RELEASE);
	if (HIP) wait_for_device();
	struct region *r = region_at(MAPPING, (uintptr_t)pointer);
	REQUIRE(r && r->size == size);
	reserve(r->base, size, MAP_FIXED);
	destroy(r);
	return call.result;
}

Result API(cuMemSetAccess, hipMemSetAccess)(Pointer pointer, size_t size, const Access *access, size_t count)
{
	ENTER(0);
	struct region *r = region_at(MAPPING, (uintptr_t)pointer);
	if (HIP && !r) return BAD_VALUE;
	REQUIRE(r && r->size == size && count == 1 && access->location.type == ON_DEVICE && access->location.id == current);
	REQUIRE(access->flags == 1 || access->flags == 3);
	r->protection = access->flags == 1 ? PROT_READ : PROT_READ | PROT_WRITE;
	return mprotect(r->base, size, r->protection) ? BAD_VALUE : OK;
}
