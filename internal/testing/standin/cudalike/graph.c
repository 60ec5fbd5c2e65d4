/* CUDA graphs, of the one shape that keeps a stream's order: a chain. */
#include "standin.h"

#if HIP

bool in_a_graph(struct function *f) { return (void)f, false; }
int capture(uintptr_t graph, struct command *c) { return (void)graph, (void)c, NOT_SUPPORTED; }

#else

struct graph {
	struct object o;
	struct command **nodes;
	size_t count;
	uintptr_t template; /* of an executable graph */
	Stream stream;      /* and its last launch */
	uint64_t serial;
};

enum { NODE_BITS = 24 };

static Node node_handle(uintptr_t graph, size_t index) { return (Node)(graph << NODE_BITS | index); }

static struct command *duplicate(const struct command *c)
{
	size_t size = sizeof *c + c->words * sizeof *c->args;
	return memcpy(malloc(size), c, size);
}

bool in_a_graph(struct function *f)
{
	for (int kind = GRAPH; kind <= EXEC; kind++)
		EACH(graph, g, kind)
			for (size_t i = 0; i < g->count; i++)
				if (g->nodes[i]->function == f) return true;
	return false;
}

Result cuGraphCreate(Graph *graph, unsigned flags)
{
	ENTER(0);
	REQUIRE(flags == 0);
	struct graph *g = create(GRAPH, sizeof *g);
	*graph = (Graph)g->o.handle;
	return OK;
}

static int discard(enum kind kind, void *handle)
{
	FIND(graph, g, kind, handle);
	for (size_t i = 0; i < g->count; i++) free(g->nodes[i]);
	free(g->nodes);
	destroy(g);
	return OK;
}

Result cuGraphDestroy(Graph graph)
{
	ENTER(RELEASE);
	return discard(GRAPH, graph) ?: call.result;
}

Result cuGraphExecDestroy(Exec exec)
{
	ENTER(RELEASE);
	return discard(EXEC, exec) ?: call.result;
}

int capture(uintptr_t graph, struct command *c)
{
	FIND(graph, g, GRAPH, graph);
	g->nodes = realloc(g->nodes, (g->count + 1) * sizeof *g->nodes);
	g->nodes[g->count++] = c;
	return OK;
}

static int append(Node *node, Graph graph, const Node *after, size_t count, struct command *c)
{
	FIND(graph, g, GRAPH, graph);
	bool follows_last_node = g->count ? count == 1 && *after == node_handle(g->o.handle, g->count - 1) : count == 0;
	REQUIRE(follows_last_node);
	*node = node_handle(g->o.handle, g->count);
	return capture(g->o.handle, c);
}

Result cuStreamBeginCapture_v2(Stream stream, CaptureMode mode)
{
	ENTER(0);
	REQUIRE(mode == 2); /* any other restricts what libraries may call */
	struct graph *g = create(GRAPH, sizeof *g);
	return redirect(stream, &(uintptr_t){g->o.handle});
}

Result cuStreamEndCapture(Stream stream, Graph *graph)
{
	ENTER(RELEASE);
	uintptr_t captured = 0;
	int code = redirect(stream, &captured);
	if (!code && call.result) discard(GRAPH, (void *)captured), captured = 0;
	*graph = (Graph)captured;
	return code ?: call.result;
}

static void run_nothing(struct command *c) { (void)c; }

/* The child's nodes are copied in, and the last one stands for it. */
Result cuGraphAddChildGraphNode(Node *node, Graph graph, const Node *after, size_t count, Graph child)
{
	ENTER(0);
	FIND(graph, from, GRAPH, child);
	int code = append(node, graph, after, count, new_command(run_nothing, 0));
	for (size_t i = 0; i < from->count && !code; i++) code = append(node, graph, &(Node){*node}, 1, duplicate(from->nodes[i]));
	return code;
}

static int kernel_command(struct command **c, const KernelNode *p)
{
	REQUIRE(!p->extra && !p->kern && !p->ctx);
	unsigned grid[] = {p->gridDimX, p->gridDimY, p->gridDimZ, p->blockDimX, p->blockDimY, p->blockDimZ};
	return launch_command(c, p->func, grid, p->sharedMemBytes, p->kernelParams);
}

Result cuGraphAddKernelNode_v2(Node *node, Graph graph, const Node *after, size_t count, const KernelNode *p)
{
	ENTER(0);
	struct command *c;
	return kernel_command(&c, p) ?: append(node, graph, after, count, c);
}

Result cuGraphKernelNodeSetAttribute(Node node, AttributeID id, const AttributeValue *value)
{
	ENTER(0);
	FIND(graph, g, GRAPH, (uintptr_t)node >> NODE_BITS);
	size_t index = (uintptr_t)node - (uintptr_t)node_handle(g->o.handle, 0);
	REQUIRE(index < g->count && g->nodes[index]->function);
	return set_attribute(&g->nodes[index]->grouping, id, value) ?: check_grouping(g->nodes[index]);
}

Result cuGraphAddMemcpyNode(Node *node, Graph graph, const Node *after, size_t count, const CopyNode *p, Context context)
{
	ENTER(0);
	REQUIRE(context == (Context)&gpus[current]);
	struct command *c;
	return region_command(&c, p) ?: append(node, graph, after, count, c);
}

Result cuGraphAddMemsetNode(Node *node, Graph graph, const Node *after, size_t count, const FillNode *p, Context context)
{
	ENTER(0);
	REQUIRE(context == (Context)&gpus[current] && p->elementSize == 1 && p->height == 1 && p->value <= 255);
	struct command *c;
	return fill_command(&c, p->dst, p->value, p->width) ?: append(node, graph, after, count, c);
}

Result cuGraphInstantiateWithFlags(Exec *exec, Graph graph, unsigned long long flags)
{
	ENTER(0);
	FIND(graph, g, GRAPH, graph);
	REQUIRE(flags == 0);
	struct graph *e = create(EXEC, sizeof *e);
	e->template = g->o.handle, e->count = g->count, e->nodes = calloc(g->count, sizeof *e->nodes);
	for (size_t i = 0; i < g->count; i++) e->nodes[i] = duplicate(g->nodes[i]);
	*exec = (Exec)e->o.handle;
	return OK;
}

Result cuGraphExecKernelNodeSetParams_v2(Exec exec, Node node, const KernelNode *p)
{
	ENTER(0);
	FIND(graph, e, EXEC, exec);
	FIND(graph, g, GRAPH, e->template);
	size_t index = (uintptr_t)node - (uintptr_t)node_handle(e->template, 0);
	REQUIRE(index < e->count && e->nodes[index]->function);
	struct command *c;
	int code = kernel_command(&c, p);
	if (code) return code;
	c->grouping = e->nodes[index]->grouping; /* A node keeps its attributes. */
	free(e->nodes[index]);
	e->nodes[index] = c;
	return OK;
}

Result cuGraphLaunch(Exec exec, Stream stream)
{
	ENTER(0);
	FIND(graph, e, EXEC, exec);
	if (e->stream && e->stream != stream && !finished(e->stream, e->serial))
		return violation("this launch would wait for one on another stream");
	int code = OK;
	for (size_t i = 0; i < e->count && !code; i++) code = enqueue(stream, duplicate(e->nodes[i]));
	e->stream = stream, e->serial = last_serial();
	return code;
}

#endif
