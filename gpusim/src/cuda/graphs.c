/* Graphs, of which only the memory nodes are kept. A node has its address from the start, and a
 * launch gives it memory from the device's reserve for graphs. */
#include "driver.h"

#include <stdlib.h>

struct CUgraphNode_st {
  Region *region;
  bool allocates;
  CUgraphNode next;
};

struct CUgraphExec_st {
  CUgraph graph;
  bool frees_on_launch;
};

static struct {
  size_t used, used_high, reserved, reserved_high;
} memory[MAX_DEVICES];

static void append_node(CUgraph graph, Region *region, bool allocates) {
  CUgraphNode node = allocate_zeroed(sizeof *node);
  *node = (struct CUgraphNode_st){region, allocates, NULL};
  *(graph->last ? &graph->last->next : &graph->first) = node;
  graph->last = node;
  region->graph.nodes++;
}

CUresult add_allocation_node(CUgraph graph, CUdevice device, size_t size, CUdeviceptr *address) {
  REQUIRE(!graph->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  Region *region = arena_insert((Region){.kind = REGION_GRAPH,
                                         .device = device,
                                         .requested_size = size,
                                         .graph = {.owner = graph, .unfreed = true}},
                                0);
  REQUIRE(region, CUDA_ERROR_OUT_OF_MEMORY);
  append_node(graph, region, true);
  *address = region->start;
  return CUDA_SUCCESS;
}

CUresult add_free_node(CUgraph graph, CUdeviceptr address) {
  REQUIRE(!graph->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  Region *region = arena_at(address, REGION_GRAPH);
  REQUIRE(region && !region->graph.freed_by_owner, CUDA_ERROR_INVALID_VALUE);
  if (region->graph.owner == graph) {
    REQUIRE(!region->graph.has_free_node, CUDA_ERROR_INVALID_VALUE);
    region->graph.freed_by_owner = true;
    region->graph.unfreed = false;
  }
  region->graph.has_free_node = true;
  append_node(graph, region, false);
  return CUDA_SUCCESS;
}

static void set_live(Region *region, bool live) {
  size_t *used = &memory[region->device].used, *high = &memory[region->device].used_high;
  *used += (live - region->graph.live) * region->requested_size;
  *high = max_size(*high, *used);
  region->graph.live = region->graph.unfreed = live;
}

static void remove_if_unreferenced(Region *region) {
  if (region->graph.nodes == 0 && !region->graph.unfreed) {
    arena_remove(region);
  }
}

void free_graph_allocation(Region *region) {
  set_live(region, false);
  remove_if_unreferenced(region);
}

void add_graphs_to_books(Books *books) {
  for (CUdevice device = 0; device < MAX_DEVICES; device++) {
    books->devices[device].graph_reserved = memory[device].reserved;
  }
}

/* What a launch left allocated outlives the graph. */
static void drop_nodes_if_unreferenced(CUgraph graph) {
  while (graph->destroyed && graph->executables == 0 && graph->first) {
    CUgraphNode node = graph->first;
    graph->first = node->next;
    node->region->graph.nodes--;
    remove_if_unreferenced(node->region);
    free(node);
  }
}

/* A dry run, so that a launch that fails allocates and frees nothing. */
static CUresult reserve_for_launch(CUgraphExec executable) {
  CUgraph graph = executable->graph;
  ssize_t change[MAX_DEVICES] = {0};
  for (CUgraphNode node = graph->first; node; node = node->next) {
    Region *region = node->region;
    if (node->allocates && region->graph.live) {
      REQUIRE(executable->frees_on_launch, CUDA_ERROR_INVALID_VALUE);
      continue;
    }
    REQUIRE(region->graph.owner == graph || region->graph.live, CUDA_ERROR_INVALID_VALUE);
    CUdevice device = region->device;
    change[device] += node->allocates ? region->requested_size : -region->requested_size;
    REQUIRE(grow_reserve(device, &memory[device].reserved, memory[device].used + change[device]),
            CUDA_ERROR_OUT_OF_MEMORY);
    memory[device].reserved_high = max_size(memory[device].reserved_high, memory[device].reserved);
  }
  return CUDA_SUCCESS;
}

static CUresult launch(CUgraphExec executable, CUstream stream) {
  RETURN_IF_ERROR(check_stream(stream));
  REQUIRE(executable, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(!graph_being_captured(stream) || !executable->graph->first,
          CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  RETURN_IF_ERROR(reserve_for_launch(executable));
  for (CUgraphNode node = executable->graph->first; node; node = node->next) {
    set_live(node->region, node->allocates);
  }
  return CUDA_SUCCESS;
}

CUresult check_graph(CUgraph graph) {
  return graph && !graph->destroyed ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult add_allocation(CUgraphNode *node, CUgraph graph,
                               CUDA_MEM_ALLOC_NODE_PARAMS *wanted) {
  RETURN_IF_ERROR(check_graph(graph));
  REQUIRE(node && wanted && wanted->bytesize > 0, CUDA_ERROR_INVALID_VALUE);
  CUmemLocation location = wanted->poolProps.location;
  REQUIRE(location.type == CU_MEM_LOCATION_TYPE_DEVICE, CUDA_ERROR_INVALID_VALUE);
  RETURN_IF_ERROR(check_device(location.id));
  RETURN_IF_ERROR(add_allocation_node(graph, location.id, wanted->bytesize, &wanted->dptr));
  *node = graph->last;
  return CUDA_SUCCESS;
}

static CUresult add_free(CUgraphNode *node, CUgraph graph, CUdeviceptr address) {
  RETURN_IF_ERROR(check_graph(graph));
  REQUIRE(node, CUDA_ERROR_INVALID_VALUE);
  RETURN_IF_ERROR(add_free_node(graph, address));
  *node = graph->last;
  return CUDA_SUCCESS;
}

static CUresult add_node(CUgraphNode *node, CUgraph graph, CUgraphNodeParams *wanted) {
  RETURN_IF_ERROR(check_graph(graph));
  REQUIRE(node && wanted, CUDA_ERROR_INVALID_VALUE);
  if (wanted->type == CU_GRAPH_NODE_TYPE_MEM_FREE) {
    return add_free(node, graph, wanted->free.dptr);
  }
  if (wanted->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
    CUDA_MEM_ALLOC_NODE_PARAMS first_form = {.poolProps = wanted->alloc.poolProps,
                                             .bytesize = wanted->alloc.bytesize};
    RETURN_IF_ERROR(add_allocation(node, graph, &first_form));
    wanted->alloc.dptr = first_form.dptr;
    return CUDA_SUCCESS;
  }
  static struct CUgraphNode_st not_kept;
  *node = &not_kept;
  return CUDA_SUCCESS;
}

static CUresult instantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  RETURN_IF_ERROR(check_graph(graph));
  /* A graph with memory nodes has one executable at a time. */
  REQUIRE(executable && !(graph->first && graph->executables > 0), CUDA_ERROR_INVALID_VALUE);
  *executable = allocate_zeroed(sizeof **executable);
  **executable =
      (struct CUgraphExec_st){graph, flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH};
  graph->executables++;
  return CUDA_SUCCESS;
}

static CUresult destroy_graph(CUgraph graph) {
  RETURN_IF_ERROR(check_graph(graph));
  graph->destroyed = true;
  drop_nodes_if_unreferenced(graph);
  return CUDA_SUCCESS;
}

static CUresult destroy_executable(CUgraphExec executable) {
  REQUIRE(executable, CUDA_ERROR_INVALID_VALUE);
  executable->graph->executables--;
  drop_nodes_if_unreferenced(executable->graph);
  free(executable);
  return CUDA_SUCCESS;
}

static CUresult trim(CUdevice device) {
  RETURN_IF_ERROR(check_device(device));
  shrink_reserve(device, &memory[device].reserved, memory[device].used);
  return CUDA_SUCCESS;
}

static CUresult get_attribute(CUdevice device, CUgraphMem_attribute attribute, cuuint64_t *value) {
  RETURN_IF_ERROR(check_device(device));
  const cuuint64_t figures[] = {
      [CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT] = memory[device].used,
      [CU_GRAPH_MEM_ATTR_USED_MEM_HIGH] = memory[device].used_high,
      [CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT] = memory[device].reserved,
      [CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH] = memory[device].reserved_high,
  };
  REQUIRE(value && attribute < ARRAY_LENGTH(figures), CUDA_ERROR_INVALID_VALUE);
  *value = figures[attribute];
  return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned int flags) {
  RETURN_IF_ERROR(check_initialized());
  *graph = allocate_zeroed(sizeof **graph);
  return CUDA_SUCCESS;
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                                size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *wanted) {
  return WITH_CALLBACKS(cuGraphAddMemAllocNode, add_allocation(node, graph, wanted), node, graph,
                        dependencies, count, wanted);
}

CUresult cuGraphAddMemFreeNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                               size_t count, CUdeviceptr address) {
  return WITH_CALLBACKS(cuGraphAddMemFreeNode, add_free(node, graph, address), node, graph,
                        dependencies, count, address);
}

CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                        size_t count, CUgraphNodeParams *wanted) {
  return WITH_CALLBACKS(cuGraphAddNode, add_node(node, graph, wanted), node, graph, dependencies,
                        count, wanted);
}

CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                           const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *wanted) {
  return WITH_CALLBACKS(cuGraphAddNode_v2, add_node(node, graph, wanted), node, graph, dependencies,
                        edges, count, wanted);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
  return WITH_CALLBACKS(cuGraphInstantiateWithFlags, instantiate(executable, graph, flags),
                        executable, graph, flags);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return WITH_CALLBACKS(cuGraphLaunch, launch(executable, stream), executable, stream);
}

CUresult cuGraphLaunch_ptsz(CUgraphExec executable, CUstream stream) {
  return WITH_CALLBACKS(cuGraphLaunch_ptsz, launch(executable, per_thread(stream)), executable,
                        stream);
}

CUresult cuGraphDestroy(CUgraph graph) {
  return WITH_CALLBACKS(cuGraphDestroy, destroy_graph(graph), graph);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return WITH_CALLBACKS(cuGraphExecDestroy, destroy_executable(executable), executable);
}

CUresult cuDeviceGraphMemTrim(CUdevice device) {
  return WITH_CALLBACKS(cuDeviceGraphMemTrim, UNSAFE_IN_CAPTURE(trim(device)), device);
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute,
                                      void *value) {
  return WITH_CALLBACKS(cuDeviceGetGraphMemAttribute,
                        UNSAFE_IN_CAPTURE(get_attribute(device, attribute, value)), device,
                        attribute, value);
}
