//! The driver calls that change memory, with the ids that CUPTI gives them.

use gpuleak_format::Memory;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Alloc(Memory),
    Register,
    Pitched,
    Free,
    Async,
    FromPool,
    FreeAsync,
    Array,
    Array3d,
    Mipmapped,
    FreeArray,
    Create,
    Retain,
    Release,
    Map,
    Unmap,
    Import,
    NewPool,
    DevicePool,
    PoolAtLocation,
    DestroyPool,
    /// With the index of the mode.
    BeginCapture(usize),
    EndCapture,
    ExchangeMode,
    AllocationNode,
    /// A node of any type, with the index of its description.
    GraphNode(usize),
}

pub struct Call {
    pub id: u32,
    pub name: &'static str,
    pub shape: Shape,
    /// The parameters that are read, each of which takes a word. A test checks them against the headers.
    pub fields: &'static str,
}

macro_rules! calls {
    ($($id:literal $name:ident $fields:literal $shape:expr;)*) => {
        pub const CALLS: &[Call] =
            &[$(Call { id: $id, name: stringify!($name), shape: { use Shape::*; $shape }, fields: $fields },)*];
    };
}

calls! {
    243 cuMemAlloc_v2 "dptr bytesize" Alloc(Memory::Device);
    244 cuMemAllocPitch_v2 "dptr pPitch WidthInBytes Height" Pitched;
    371 cuMemAllocManaged "dptr bytesize" Alloc(Memory::Managed);
    245 cuMemFree_v2 "dptr" Free;
    598 cuMemAllocAsync "dptr bytesize hStream" Async;
    599 cuMemAllocAsync_ptsz "dptr bytesize hStream" Async;
    611 cuMemAllocFromPoolAsync "dptr bytesize pool hStream" FromPool;
    612 cuMemAllocFromPoolAsync_ptsz "dptr bytesize pool hStream" FromPool;
    600 cuMemFreeAsync "dptr hStream" FreeAsync;
    601 cuMemFreeAsync_ptsz "dptr hStream" FreeAsync;
    607 cuMemPoolCreate "pool poolProps" NewPool;
    606 cuDeviceGetDefaultMemPool "pool_out dev" DevicePool;
    610 cuDeviceGetMemPool "pool dev" DevicePool;
    801 cuMemGetDefaultMemPool "pool_out location type" PoolAtLocation;
    802 cuMemGetMemPool "pool location type" PoolAtLocation;
    608 cuMemPoolDestroy "pool" DestroyPool;
    616 cuMemPoolImportPointer "ptr_out" Import;
    549 cuMemCreate "handle size prop" Create;
    565 cuMemRetainAllocationHandle "handle" Retain;
    555 cuMemImportFromShareableHandle "handle" Retain;
    550 cuMemRelease "handle" Release;
    551 cuMemMap "ptr size offset handle" Map;
    552 cuMemUnmap "ptr size" Unmap;
    39 cuMemHostAlloc "pp bytesize" Alloc(Memory::Pinned);
    294 cuMemAllocHost_v2 "pp bytesize" Alloc(Memory::Pinned);
    38 cuMemFreeHost "p" Free;
    301 cuMemHostRegister "p bytesize" Register;
    379 cuMemHostRegister_v2 "p bytesize" Register;
    302 cuMemHostUnregister "p" Free;
    329 cuIpcOpenMemHandle "pdptr" Import;
    567 cuIpcOpenMemHandle_v2 "pdptr" Import;
    330 cuIpcCloseMemHandle "dptr" Free;
    272 cuArrayCreate_v2 "pHandle pAllocateArray" Array;
    274 cuArray3DCreate_v2 "pHandle pAllocateArray" Array3d;
    347 cuMipmappedArrayCreate "pHandle pMipmappedArrayDesc numMipmapLevels" Mipmapped;
    89 cuArrayDestroy "hArray" FreeArray;
    349 cuMipmappedArrayDestroy "hMipmappedArray" FreeArray;
    539 cuStreamBeginCapture_v2 "hStream mode" BeginCapture(1);
    540 cuStreamBeginCapture_v2_ptsz "hStream mode" BeginCapture(1);
    720 cuStreamBeginCaptureToGraph "hStream hGraph dependencies dependencyData numDependencies mode" BeginCapture(5);
    721 cuStreamBeginCaptureToGraph_ptsz "hStream hGraph dependencies dependencyData numDependencies mode" BeginCapture(5);
    497 cuStreamEndCapture "hStream" EndCapture;
    498 cuStreamEndCapture_ptsz "hStream" EndCapture;
    541 cuThreadExchangeStreamCaptureMode "mode" ExchangeMode;
    638 cuGraphAddMemAllocNode "phGraphNode hGraph dependencies numDependencies nodeParams" AllocationNode;
    712 cuGraphAddNode "phGraphNode hGraph dependencies numDependencies nodeParams" GraphNode(4);
    723 cuGraphAddNode_v2 "phGraphNode hGraph dependencies dependencyData numDependencies nodeParams" GraphNode(5);
}
