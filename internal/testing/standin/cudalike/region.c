/* Copies of rows that lie at a pitch. */
#include "standin.h"

enum { MAX_PITCH = 1 << 21 }; /* of early devices; tests can reach it */

struct box { size_t width, height, depth, dst_pitch, dst_slice, src_pitch, src_slice; };

static void run_box(struct command *c)
{
	struct box b;
	memcpy(&b, c->args, sizeof b);
	for (size_t z = 0; z < b.depth; z++)
		for (size_t y = 0; y < b.height; y++)
			memcpy((char *)c->dst + z * b.dst_slice + y * b.dst_pitch, (char *)c->src + z * b.src_slice + y * b.src_pitch, b.width);
}

static int box_command(struct command **out, uintptr_t dst, uintptr_t src, struct box b)
{
	REQUIRE(b.width && b.height && b.depth && b.dst_pitch >= b.width && b.src_pitch >= b.width);
	if (b.dst_pitch > MAX_PITCH || b.src_pitch > MAX_PITCH) return API(BAD_VALUE, 12 /* hipErrorInvalidPitchValue */);
	REQUIRE(reachable(dst, (b.depth - 1) * b.dst_slice + (b.height - 1) * b.dst_pitch + b.width, PROT_WRITE));
	REQUIRE(reachable(src, (b.depth - 1) * b.src_slice + (b.height - 1) * b.src_pitch + b.width, PROT_READ));
	struct command *c = *out = new_command(run_box, sizeof b / sizeof *c->args);
	c->dst = (void *)dst, c->src = (void *)src;
	memcpy(c->args, &b, sizeof b);
	return OK;
}

#if HIP

Result hipMemcpy2DAsync(void *dst, size_t dst_pitch, const void *src, size_t src_pitch, size_t width, size_t height, CopyKind kind,
	Stream stream)
{
	ENTER(0);
	REQUIRE(kind == 4);
	struct command *c;
	return box_command(&c, (uintptr_t)dst, (uintptr_t)src, (struct box){width, height, 1, dst_pitch, 0, src_pitch, 0}) ?: enqueue(stream, c);
}

#else

int region_command(struct command **out, const CopyNode *p)
{
	REQUIRE(p->srcMemoryType == p->dstMemoryType && (p->srcMemoryType == 2 || p->srcMemoryType == 4));
	if (!p->srcPitch && !p->dstPitch && p->Height == 1 && p->Depth == 1) return copy_command(out, p->dstDevice, p->srcDevice, p->WidthInBytes);
	REQUIRE(p->srcHeight >= p->Height && p->dstHeight >= p->Height);
	return box_command(out, p->dstDevice, p->srcDevice,
		(struct box){p->WidthInBytes, p->Height, p->Depth, p->dstPitch, p->dstPitch * p->dstHeight, p->srcPitch, p->srcPitch * p->srcHeight});
}

Result cuMemcpy3DAsync_v2(const CopyNode *p, Stream stream)
{
	ENTER(0);
	struct command *c;
	return region_command(&c, p) ?: enqueue(stream, c);
}

#endif
